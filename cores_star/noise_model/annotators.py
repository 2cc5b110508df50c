"""Several votes on an image, weighed with the picture and with each annotator's record.

    P(k | image, m votes) ∝ P(k | image) * prod over votes of T_a[k, vote] * (P(vote | k, image) / T[k, vote])^(1/m)

The probabilities are the rule's, fitted to one vote an image. T is the confusion matrix of all annotators, and T_a that
of the one who voted, as in Dawid and Skene (1979); it is drawn towards T at that annotator's own rate of mistakes. The
last term is how the picture misleads. It misleads all annotators alike, so it counts once.
"""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.data.votes import Votes
from cores_star.labels.annotator import Annotator
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.noise_model.fitted_rule import FittedRule
from cores_star.noise_model.scoring import posterior_of

_ROUNDS = 8
# How many mistakes show an annotator's rate as well as the others do, and how many votes on a class its confusions.
_PRIOR_MISTAKES, _PRIOR_VOTES = 5.0, 50.0
_CONFUSIONS_NAMED = 3
_TINY = 1e-30


def one_vote_each(votes: Votes, labels: np.ndarray) -> np.ndarray:
    """By lot, since a majority errs less than any one annotator. An image without a vote keeps its label."""
    order = np.random.default_rng(0).permutation(len(votes.rows))
    rows, first = np.unique(votes.rows[order], return_index=True)
    drawn = labels.copy()
    drawn[rows] = votes.labels[order[first]]
    return drawn


class _Tally:
    """Sums over the votes, for given class probabilities of each one's image."""

    def __init__(self, votes: Votes, classes: int) -> None:
        self.annotators, self.labels = torch.from_numpy(votes.annotators), torch.from_numpy(votes.labels)
        self.pairs, self.pair_of = (self.annotators * classes + self.labels).unique(return_inverse=True)
        self.given = F.one_hot(self.labels, classes).bool()

    def by_annotator(self, values: Tensor) -> Tensor:
        return _sums(values, self.annotators)

    def by_pair(self, truth: Tensor) -> Tensor:
        """[annotator and label, true class]."""
        return _sums(truth, self.pair_of)

    def log_confusions(self, truth: Tensor) -> tuple[Tensor, Tensor]:
        """[vote, k]: log T_a and log T. A vote has no part in its own T_a."""
        classes = truth.shape[1]
        counts = torch.zeros(classes, classes).index_add_(0, self.labels, truth) + 1 / classes
        usual = counts / counts.sum(0)  # [label, k]

        def against_usual(found: Tensor, expected: Tensor) -> Tensor:
            others = (self.by_annotator(part)[self.annotators] - part for part in (found, expected))
            return torch.div(*(part.clamp(min=0) + _PRIOR_MISTAKES for part in others))[:, None]

        right, usually_right = truth[self.given], truth @ usual.diagonal()
        rates = torch.where(
            self.given, against_usual(right, usually_right), against_usual(1 - right, 1 - usually_right)
        )
        alike = (self.by_pair(truth)[self.pair_of] - truth).clamp(min=0)
        seen = (self.by_annotator(truth)[self.annotators] - truth).clamp(min=0)
        own = (alike + _PRIOR_VOTES * rates * usual[self.labels]) / (seen + _PRIOR_VOTES)
        return own.log(), usual[self.labels].log()


def _sums(values: Tensor, groups: Tensor) -> Tensor:
    return values.new_zeros(int(groups.max()) + 1, *values.shape[1:]).index_add_(0, groups, values)


def weigh_votes(
    rule: FittedRule, fitted: LabelPosterior, votes: Votes, labels: np.ndarray, answers: np.ndarray
) -> tuple[LabelPosterior, list[Annotator]]:
    """The posterior on `labels`, the majority's, and the annotators from the least accurate. `fitted` is the rule's."""
    rows, tally = torch.from_numpy(votes.rows), _Tally(votes, rule.classes)
    voted, image_of = rows.unique(return_inverse=True)
    log_prior = (rule.class_posterior(voted, torch.full_like(voted, UNLABELLED)) + _TINY).log()
    log_odds = (rule.class_posterior(rows, tally.labels) + _TINY).log() - log_prior[image_of]
    answered = torch.from_numpy(answers)[rows, None] == torch.arange(rule.classes)
    evidence, shares = log_odds, 1 / image_of.bincount()[image_of, None]
    for _ in range(_ROUNDS):
        posterior = (log_prior + _sums(evidence, image_of)).softmax(1)
        truth = torch.where(answered.any(1, keepdim=True), answered.float(), posterior[image_of])
        own, usual = tally.log_confusions(truth)
        evidence = own + shares * (log_odds - usual)

    def class_posterior(part: Tensor) -> Tensor:
        found, places = rule.class_posterior(part, torch.from_numpy(labels)[part]), torch.searchsorted(voted, part)
        has_votes = torch.isin(part, voted)
        found[has_votes] = posterior[places[has_votes]]
        return found

    weighed = posterior_of(labels, rule.classes, class_posterior)
    limits = fitted.noise_rate_range
    if limits is not None:
        limits = (limits * np.float32(weighed.scores.sum() / max(fitted.scores.sum(), _TINY))).clip(max=1)
    kept = {"evidence": fitted.evidence, "ambiguity": fitted.ambiguity, "folds": fitted.folds}
    return replace(weighed, noise_rate_range=limits, **kept), _records(tally, truth, votes.names)  # type: ignore[arg-type]


def _records(tally: _Tally, truth: Tensor, names: list[str]) -> list[Annotator]:
    classes = truth.shape[1]
    sizes, right = tally.annotators.bincount(), tally.by_annotator(truth[tally.given])
    mistakes = tally.by_pair(truth * ~tally.given).split((tally.pairs // classes).bincount().tolist())
    labels = (tally.pairs % classes).split([len(part) for part in mistakes])
    records = []
    for name, size, hits, counts, given in zip(names, sizes.tolist(), right.tolist(), mistakes, labels, strict=True):
        most, places = counts.flatten().topk(min(_CONFUSIONS_NAMED, counts.numel()))
        confusions = [
            (place % classes, int(given[place // classes]), count)
            for count, place in zip(most.tolist(), places.tolist(), strict=True)
            if count >= 1.5
        ]
        records.append(Annotator(name=name, votes=size, accuracy=hits / size, confusions=confusions))
    return sorted(records, key=lambda record: record.accuracy)
