"""The adaptive rule fitted to a set of labels: its verdict on them, and on further images. It runs on the CPU."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cores_star.common.console import progress
from cores_star.common.doubts import POOR_EVIDENCE
from cores_star.common.groups import FOLDS
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.engine.batching import rank_within
from cores_star.methods.adaptive.cross_fit import CrossFit, cross_fit
from cores_star.methods.adaptive.members import Members, choose_members
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.store.stacks import Stack

THRESHOLD = 0.5
_ALTERNATIVES = 3
_ALWAYS_KEPT = 2
_SUREST_LOG_ODDS = 12
_PART = 8192
_STANDARD_ERRORS = 2


class _Findings:
    """Filled in part by part, since all class probabilities of a large set would not fit in memory."""

    def __init__(self, labels: np.ndarray, classes: int) -> None:
        self.labels, shape = torch.from_numpy(labels), (len(labels), min(_ALTERNATIVES, classes - 1))
        self.scores, self.shares = torch.zeros(len(labels)), torch.zeros(shape)
        self.alternatives = torch.zeros(shape, dtype=torch.int32)

    def add(self, rows: Tensor, posterior: Tensor) -> None:
        given = self.labels[rows, None] == torch.arange(posterior.shape[1])
        rivals, own = posterior.masked_fill(given, 0), (posterior * given).sum(1)
        wrong = rivals.sum(1).clamp(min=1e-37)
        self.scores[rows] = _unsaturated(wrong.log() - own.clamp(min=1e-37).log())
        best, alternatives = rivals.masked_fill(given, -1).topk(self.shares.shape[1])
        self.shares[rows], self.alternatives[rows] = best / wrong[:, None], alternatives.int()

    def spare_last_images(self) -> None:
        """A class's last images have too few peers to vouch for them, and without them it could not be learnt."""
        last = (rank_within(self.labels + 1, self.scores) < _ALWAYS_KEPT) & (self.labels != UNLABELLED)
        self.scores = torch.where(last, self.scores.clamp(max=0.99 * THRESHOLD), self.scores)

    def verdict(self) -> Verdict:
        return Verdict.from_scores(
            self.labels.numpy(),
            self.scores.numpy(),
            THRESHOLD,
            alternatives=self.alternatives.long().numpy(),
            probabilities=(self.shares * self.scores[:, None]).numpy(),
        )


def _unsaturated(log_odds: Tensor) -> Tensor:
    """The probability, with huge odds drawn in: in float32 they would all be 1, and lose their order."""
    return (log_odds / (1 + (log_odds / _SUREST_LOG_ODDS).square()).sqrt()).sigmoid()


@dataclass(frozen=True)
class FittedRule:
    verdict: Verdict
    """On the images that it was fitted to."""
    _fit: CrossFit

    @torch.no_grad()
    def score(self, features: Stack, labels: np.ndarray) -> Verdict:
        """The verdict on further images. They change nothing in the rule."""
        findings, rows = _Findings(labels, self._fit.posterior.shape[1]), np.arange(len(labels))
        _judge_others(self._fit, findings, features, rows, rows % FOLDS)
        return findings.verdict()


@torch.no_grad()
def fit_rule(
    features: Stack,
    labels: np.ndarray,
    classes: int,
    groups: np.ndarray | None = None,
    tuning: Tuning = TUNING,
    *,
    find_copies: bool = True,
) -> FittedRule:
    """`groups` has a number for each image. Those of one number are judged by the other groups' labels alone."""
    members = choose_members(features, labels, classes, groups, find_copies)
    fit = cross_fit(members, classes, tuning)
    findings = _Findings(labels, classes)
    for rows, places in zip(members.rows.split(_PART), members.places.split(_PART), strict=True):
        findings.add(rows, fit.posterior[places])
    others = np.setdiff1d(np.arange(len(labels)), members.rows.numpy(), assume_unique=True)
    _judge_others(fit, findings, features, others, members.folds[others])
    findings.spare_last_images()
    verdict = findings.verdict()
    evidence = _evidence(fit)
    limits = _noise_rate_range(verdict, fit, members, evidence)
    ambiguity = float(next(iter(fit.models.values())).noise.terms.ambiguity)
    verdict = replace(verdict, evidence=evidence, ambiguity=ambiguity, noise_rate_range=limits, folds=members.folds)
    return FittedRule(verdict, fit)


def _judge_others(fit: CrossFit, findings: _Findings, features: Stack, rows: np.ndarray, folds: np.ndarray) -> None:
    any_model = next(iter(fit.models.values()))  # for a fold that has no member, all are out of fold
    parts = [
        (fit.models.get(fold, any_model), part)
        for fold in np.unique(folds).tolist()
        for part in torch.from_numpy(rows[folds == fold]).split(_PART)
    ]
    for model, part in progress(parts, "Judging the other labels", len(parts), "part"):
        scores = model.class_scores(torch.as_tensor(features[part.numpy()]).float())
        findings.add(part, model.noise.posterior(scores, findings.labels[part]))


def _evidence(fit: CrossFit) -> float:
    """The classifiers' mean confidence, from 0 for that of naming the commonest class to 1 for certainty."""
    confidence, guessing = float(fit.prediction.amax(1).mean()), float(fit.prediction.mean(0).max())
    return max(confidence - guessing, 0) / max(1 - guessing, 1e-6)


def _noise_rate_range(verdict: Verdict, fit: CrossFit, members: Members, evidence: float) -> np.ndarray:
    wrong = 1 - fit.posterior.gather(1, members.labels[:, None])[:, 0]
    mean = float(wrong.mean())
    # The information that a mixture's posteriors hold about its share. It is small where they are undecided.
    information = float((wrong - mean).square().sum()) / max(mean * (1 - mean), 1e-12) ** 2
    margin = _STANDARD_ERRORS / max(information, 1e-12) ** 0.5
    estimate, (lower, higher) = verdict.scores[verdict.labelled].mean(), fit.share_shifts
    most = estimate + higher + margin
    if evidence < POOR_EVIDENCE:  # any label that the classifiers fail to predict may then be wrong
        most = max(most, float((fit.prediction.argmax(1) != members.labels).float().mean()))
    return np.array([estimate + lower - margin, most], np.float32).clip(0, 1)
