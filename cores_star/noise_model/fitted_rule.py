"""The adaptive rule fitted to a set of labels: its posterior on them, and a model for others. It runs on the CPU."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cores_star.engine.batching import rank_within
from cores_star.labels.doubts import POOR_EVIDENCE
from cores_star.labels.posterior import LIKELIER_THAN_NOT, UNLABELLED, LabelPosterior
from cores_star.noise_model.cross_fit import CrossFit, cross_fit
from cores_star.noise_model.fitted_model import FittedNoiseModel
from cores_star.noise_model.members import Members, choose_members, folds_of
from cores_star.noise_model.scoring import posterior_of
from cores_star.noise_model.tuning import TUNING, Tuning
from cores_star.store.stacks import Stack

_ALWAYS_KEPT = 2
_STANDARD_ERRORS = 2


@dataclass(frozen=True)
class FittedRule:
    labels: np.ndarray
    classes: int
    _features: Stack
    _members: Members
    _fit: CrossFit

    @property
    def model(self) -> FittedNoiseModel:
        """For further images. One fold's will do, since each image of the set is judged by no more."""
        return next(iter(self._fit.models.values()))

    @torch.no_grad()
    def class_posterior(self, rows: Tensor, labels: Tensor) -> Tensor:
        """Out-of-fold class probabilities of these images, had they these labels. With -1, those before any label."""
        found = torch.empty(len(rows), self.classes)
        folds, places = torch.from_numpy(self._members.folds)[rows], self._members.places[rows]
        for fold in folds.unique().tolist():
            model = self._fit.models.get(fold, self.model)  # for a fold that has no member, all are out of fold
            fitted, others = (folds == fold) & (places >= 0), (folds == fold) & (places < 0)
            found[fitted] = model.noise.class_posterior(self._fit.scores[:, places[fitted]], labels[fitted])
            if others.any():
                found[others] = model.class_posterior(
                    torch.as_tensor(self._features[rows[others].numpy()]), labels[others]
                )
        return found

    @cached_property
    def posterior(self) -> LabelPosterior:
        return replace(self._posterior_without_range, noise_rate_range=self._noise_rate_range())

    @cached_property
    def _posterior_without_range(self) -> LabelPosterior:
        labels = torch.from_numpy(self.labels)
        posterior = sparing_last_images(
            posterior_of(self.labels, self.classes, lambda rows: self.class_posterior(rows, labels[rows]))
        )
        ambiguity = float(self.model.noise.terms.ambiguity)
        return replace(posterior, evidence=self._evidence, ambiguity=ambiguity, folds=self._members.folds)

    def _of_members(self, labels: Tensor) -> Tensor:
        found = torch.empty(len(labels), self.classes)
        for fold, model in self._fit.models.items():
            own = self._members.own_folds == fold
            found[own] = model.noise.class_posterior(self._fit.scores[:, own], labels[own])
        return found

    @cached_property
    def _prediction(self) -> Tensor:
        return self._of_members(torch.full_like(self._members.labels, UNLABELLED))

    @cached_property
    def _evidence(self) -> float:
        """The classifiers' mean confidence, from 0 for that of naming the commonest class to 1 for certainty."""
        confidence, guessing = float(self._prediction.amax(1).mean()), float(self._prediction.mean(0).max())
        return max(confidence - guessing, 0) / max(1 - guessing, 1e-6)

    @torch.no_grad()
    def _noise_rate_range(self) -> np.ndarray:
        labels = self._members.labels
        wrong = 1 - self._of_members(labels).gather(1, labels[:, None])[:, 0]
        mean = float(wrong.mean())
        # The information that a mixture's posteriors hold about its share. It is small where they are undecided.
        information = self._fit.fitted * float((wrong - mean).square().mean()) / max(mean * (1 - mean), 1e-12) ** 2
        unpredicted = float((self._prediction.argmax(1) != labels).float().mean())
        # It is also small where all labels are plainly right, but few wrong ones agree with the classifiers.
        margin = min(_STANDARD_ERRORS / max(information, 1e-12) ** 0.5, unpredicted + 3 / len(labels))
        estimate, (lower, higher) = self._posterior_without_range.estimated_noise_rate or 0.0, self._fit.share_shifts()
        most = estimate + higher + margin
        if self._evidence < POOR_EVIDENCE:  # any label that the classifiers fail to predict may then be wrong
            most = max(most, unpredicted)
        return np.array([estimate + lower - margin, most], np.float32).clip(0, 1)


def sparing_last_images(posterior: LabelPosterior) -> LabelPosterior:
    """A class's last images have too few peers to vouch for them, and without them it could not be learnt."""
    ranks = rank_within(torch.from_numpy(posterior.labels) + 1, torch.from_numpy(posterior.scores)).numpy()
    spared = posterior.scores.clip(max=0.99 * LIKELIER_THAN_NOT)
    return posterior.rescored(np.where(ranks < _ALWAYS_KEPT, spared, posterior.scores))


@torch.no_grad()
def fit_rule(
    features: Stack,
    labels: np.ndarray,
    classes: int,
    groups: np.ndarray | None = None,
    tuning: Tuning = TUNING,
    *,
    find_copies: bool = True,
    prefer_high_noise: bool = False,
    answers: np.ndarray | None = None,
) -> FittedRule:
    """`groups` has a number for each image. Those of one number are judged by the other groups' labels alone.

    `answers` are the classes that a review has found, or -1. The classifiers learn them in place of the labels.
    With `prefer_high_noise`, that fit wins even where it is the less likely, unless it takes the labels for guesses.
    """
    folds, copies = folds_of(features, labels, classes, groups, find_copies)
    answers = np.full_like(labels, UNLABELLED) if answers is None else answers
    members = choose_members(features, labels, classes, folds, copies, answers)
    return FittedRule(
        labels, classes, features, members, cross_fit(members, classes, tuning, prefer_high_noise=prefer_high_noise)
    )
