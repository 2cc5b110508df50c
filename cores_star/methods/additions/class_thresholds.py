"""A threshold for each class. With one for all, a hard class loses its images, is learnt less, and loses the rest."""

import numpy as np
import torch
from torch import Tensor

from cores_star.engine.batching import rank_within
from cores_star.labels.doubts import POOR_EVIDENCE
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.class_sizes import estimate_class_sizes, right_label_counts
from cores_star.methods.base import Session

_GOOD_EVIDENCE = 0.9
_JUDGED_AT_THE_SPLIT_ALONE = 50_000  # images; a tenth as many are judged from a tenth of the stage on


def sieve_thresholds(session: Session, scores: Tensor, labels: Tensor, epoch: int) -> Tensor:
    """Stage one's: the paper's 0, or as much more as it takes to keep half of a label's images.

    A label that is commoner than the median one may owe that to mistakes, so it gets only the median one's half.
    A small set is memorised before the split, so the adaptive rule judges it earlier, and limits each label too.
    """
    most = labels.bincount(minlength=session.classes)
    usual = most.clamp(max=most[most > 0].median())
    fewest = usual / 2
    if session.rule.examine and epoch + 1 > session.plan.sieve.epochs * len(labels) / _JUDGED_AT_THE_SPLIT_ALONE:
        posterior = session.judge()
        right, most = kept_limits(posterior, estimate_class_sizes(posterior, session.classes))
        fewest = right.clamp(fewest, usual)
    return thresholds_within(scores, labels, fewest, most)


def thresholds_within(scores: Tensor, labels: Tensor, fewest: Tensor, most: Tensor) -> Tensor:
    """The nearest to 0 at which each label keeps from `fewest` to `most` images. `fewest` comes first."""
    ranks = rank_within(labels, scores)

    def reduced(chosen: Tensor, how: str) -> Tensor:
        return scores.new_zeros(len(most)).scatter_reduce(0, labels[chosen], scores[chosen], how)

    is_capped = most < labels.bincount(minlength=len(most))
    raised = reduced(ranks < fewest[labels], "amax")
    lowered = reduced(is_capped[labels] & (ranks + 1 >= most.maximum(fewest)[labels]), "amin")
    return torch.where(raised > 0, raised, lowered)


def kept_limits(split: LabelPosterior, sizes: Tensor, strictness: float = 1.0) -> tuple[Tensor, Tensor]:
    """The fewest and the most images that each label may keep in stage two.

    The fewest are its right labels, by the split. The most leave out that share, the `strictness`, of the labels that
    the split is sure are wrong, and never exceed the class's estimated size.
    """
    fewest = right_label_counts(split, len(sizes))
    counts = torch.from_numpy(split.labels[split.labelled]).bincount(minlength=len(sizes))
    return fewest, (counts - strictness * _surely_wrong(split) * (counts - fewest)).minimum(sizes)


def _surely_wrong(split: LabelPosterior) -> float:
    """The share of the split's wrong labels that its lowest likely rate still holds.

    With poor evidence it is none, since the rule then takes hard images for mistakes, and its range is too high.
    """
    if not split.estimated_noise_rate or split.noise_rate_range is None or split.evidence is None:
        return 0.0
    trust = np.interp(split.evidence, [POOR_EVIDENCE, _GOOD_EVIDENCE], [0, 1])
    return float(trust * min(split.noise_rate_range[0] / split.estimated_noise_rate, 1))


def kept_within(scores: Tensor, labels: Tensor, threshold: float, fewest: Tensor, most: Tensor) -> Tensor:
    """Stage two's: a mask of the scores below `threshold`, which moves so that each label keeps `fewest` to `most`."""
    ranks = rank_within(labels, scores)
    return torch.where(scores < threshold, ranks < most[labels], ranks < fewest[labels])
