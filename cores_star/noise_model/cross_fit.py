"""Fitting classifiers and noise model in turn, so that no image is judged by a classifier trained on its label.

Leaving out one image would not do: its label would come back through its neighbours' soft labels.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.console import progress
from cores_star.labels.posterior import UNLABELLED
from cores_star.noise_model.class_scores import Ensemble
from cores_star.noise_model.fitted_model import FittedNoiseModel
from cores_star.noise_model.likelihood import Geometry, NoiseModel, Terms
from cores_star.noise_model.members import Members
from cores_star.noise_model.noise_fit import NoiseFit
from cores_star.noise_model.tuning import Tuning

_REFITS, _DISTRUSTFUL_ROUNDS = 3, 2
_LOW_NOISE_START, _HIGH_NOISE_START = {"log_weight": -1.0, "rate": -1.0}, {"log_weight": 0.6, "rate": 3.0}
_DECISIVE_NATS, _HOPELESS_NATS, _HOPELESS_NATS_AN_IMAGE = 5, 15, 0.005
_SAME_SHARE = 0.8
_NEARLY_GUESSES = 0.75  # of the share that would be wrong if the labels were drawn by lot
_AMBIGUITY_MARGIN, _MARGIN_STEPS = 0.3, 12


@dataclass(frozen=True, kw_only=True)
class CrossFit:
    models: dict[int, FittedNoiseModel]
    """By fold. Each one's classifiers were not trained on that fold's labels."""
    scores: Tensor
    """The members' class scores, out of fold."""
    fitted: int
    """How many of the members the noise was fitted to."""
    share_shifts: Callable[[], tuple[float, float]]
    """How much lower and higher the share of wrong labels comes out in other fits that the labels allow."""


class _Round:
    """Each fold's classifiers, fitted to its soft labels. `soft_labels` is given a fold and its rows."""

    def __init__(
        self, ensemble: Ensemble, members: Members, soft_labels: Callable[[int, Tensor], Tensor], tuning: Tuning
    ) -> None:
        self.ensemble, self.members, self.tuning = ensemble, members, tuning
        self.held = {fold: members.own_folds == fold for fold in members.own_folds.unique().tolist()}
        self.targets = {fold: members.with_answers(soft_labels(fold, rows), rows) for fold, rows in self.held.items()}
        self.scores = {fold: ensemble.leave_one_out(targets) for fold, targets in self.targets.items()}
        self.geometries = {fold: Geometry.of(scores, tuning) for fold, scores in self.scores.items()}
        self.out_of_fold = torch.empty_like(next(iter(self.scores.values())))
        for fold, rows in self.held.items():
            self.out_of_fold[:, rows] = self.scores[fold][:, rows]
        self.fit = NoiseFit(self.out_of_fold, members, self.geometries, tuning)

    def noise(self, terms: Terms, fold: int) -> NoiseModel:
        return self.fit.model(terms, self.geometries[fold])

    def following(self, terms: Terms) -> "_Round":
        def soft_labels(fold: int, rows: Tensor) -> Tensor:
            # The fold's own images take part as unlabelled ones, which shows the classifiers where they cluster.
            labels = self.members.labels.masked_fill(rows, UNLABELLED)
            return self.noise(terms, fold).class_posterior(self.scores[fold], labels)

        return _Round(self.ensemble, self.members, soft_labels, self.tuning)

    def model(self, terms: Terms, fold: int) -> FittedNoiseModel:
        return FittedNoiseModel(class_scores=self.ensemble.fitted(self.targets[fold]), noise=self.noise(terms, fold))


@dataclass(frozen=True)
class _Candidate:
    round: _Round
    terms: Terms

    @property
    def loss(self) -> float:
        return float(self.round.fit.loss(self.terms))

    @property
    def share(self) -> float:
        return self.round.fit.wrong_share(self.terms)

    def refitted(self) -> "_Candidate":
        candidate = self
        for _ in progress(range(_REFITS), "Judging labels", _REFITS, "round"):
            following = candidate.round.following(candidate.terms)
            candidate = _Candidate(following, following.fit.search(candidate.terms))
        return candidate


def cross_fit(members: Members, classes: int, tuning: Tuning, *, prefer_high_noise: bool) -> CrossFit:
    ensemble, given = Ensemble(members.features, tuning), F.one_hot(members.labels, classes).float()
    first = _Round(ensemble, members, lambda fold, rows: _distrusted(ensemble, given * ~rows[:, None], tuning), tuning)
    best, rival_shares = _best_candidate(first, prefer_high_noise)
    last, terms, fit, share = best.round, best.terms, best.round.fit, best.share

    def share_shifts() -> tuple[float, float]:
        shifts = [other - share for other in (share, *rival_shares, *_shares_by_ambiguity(fit, terms))]
        return min(shifts), max(shifts)

    models = {fold: last.model(terms, fold) for fold in last.held}
    return CrossFit(models=models, scores=last.out_of_fold, fitted=fit.images, share_shifts=share_shifts)


def _distrusted(ensemble: Ensemble, given: Tensor, tuning: Tuning) -> Tensor:
    """Weigh down labels that lose to another class. Else the class means hold the noise, and go on to vouch for it."""
    soft_labels = given
    for _ in range(_DISTRUSTFUL_ROUNDS):
        scores = ensemble.classifiers[0].leave_one_out(soft_labels, slice(None))
        behind = (scores.amax(1, keepdim=True) - scores) / scores.std().clamp(min=1e-6)
        soft_labels = given * (-tuning.distrust * behind).exp()
    return soft_labels


def _best_candidate(first: _Round, prefer_high_noise: bool) -> tuple[_Candidate, list[float]]:
    """Weak classifiers on right labels look much like sharp ones on mostly wrong labels, so both are tried.

    Where the labels cannot rule out the loser, its share is returned too.
    """
    starts = progress([_LOW_NOISE_START, _HIGH_NOISE_START], "Fitting the noise", 2, "start")
    low, high = (_Candidate(first, first.fit.search(first.fit.start(**at))) for at in starts)
    # On right labels the high-noise fit falls back by itself, if some images are plain and show no mistakes.
    if prefer_high_noise and high.share < _NEARLY_GUESSES * (1 - 1 / first.fit.classes):
        return high.refitted(), [low.share] if low.loss < high.loss + _DECISIVE_NATS else []
    # Of a large set, the high-noise fit can lead at first and still end far behind.
    out_of_reach = max(_HOPELESS_NATS, _HOPELESS_NATS_AN_IMAGE * first.fit.images)
    if not -_HOPELESS_NATS < low.loss - high.loss < out_of_reach or low.share > _SAME_SHARE * high.share:
        return min(low, high, key=lambda candidate: candidate.loss).refitted(), []
    low, high = low.refitted(), high.refitted()
    gain = low.loss - high.loss
    needed = _DECISIVE_NATS * (1 - high.round.fit.least_lead)  # clusters speak for the high-noise fit
    winner, loser = (high, low) if gain > needed else (low, high)
    return winner, [loser.share] if abs(gain) < _DECISIVE_NATS else []


def _shares_by_ambiguity(fit: NoiseFit, terms: Terms) -> list[float]:
    """The labels say least about how far the mistakes follow the picture, and the share depends on it most."""
    starts = [replace(terms, ambiguity=(terms.ambiguity + way * _AMBIGUITY_MARGIN).relu()) for way in (-1, 1)]
    shown = progress(starts, "Finding the range", len(starts), "fit")
    return [fit.wrong_share(fit.search(start, fixed="ambiguity", steps=_MARGIN_STEPS)) for start in shown]
