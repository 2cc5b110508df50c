"""A threshold for each class. With one for all, a hard class loses its images, is learnt less, and loses the rest."""

import torch
from torch import Tensor

from cores_star.common.verdict import Verdict
from cores_star.engine.batching import rank_within
from cores_star.methods.additions.class_sizes import right_label_counts


def sieve_thresholds(scores: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Stage one's: the paper's 0, or as much more as it takes to keep half of a label's images.

    A label that is commoner than the median one may owe that to mistakes, so it gets only the median one's half.
    """
    counts = labels.bincount(minlength=classes)
    fewest = counts.clamp(max=counts[counts > 0].median()) / 2
    spared = rank_within(labels, scores) < fewest[labels]
    return scores.new_zeros(classes).scatter_reduce(0, labels[spared], scores[spared], "amax")


def kept_limits(split: Verdict, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The fewest and the most images that each label may keep in stage two.

    The fewest are its right labels, by the split. The most are those at the low end of the split's range of noise
    rates, so a split that is sure of itself is hardly widened. No label keeps more than the class's estimated size.
    """
    fewest, rate = right_label_counts(split, len(sizes)), split.estimated_noise_rate
    counts = torch.from_numpy(split.labels[split.labelled]).bincount(minlength=len(sizes))
    surely_wrong = min(split.noise_rate_range[0] / rate, 1) if rate and split.noise_rate_range is not None else 0
    return fewest, (counts - float(surely_wrong) * (counts - fewest)).minimum(sizes)


def kept_within(scores: Tensor, labels: Tensor, threshold: float, fewest: Tensor, most: Tensor) -> Tensor:
    """Stage two's: a mask of the scores below `threshold`, which moves so that each label keeps `fewest` to `most`."""
    ranks = rank_within(labels, scores)
    return torch.where(scores < threshold, ranks < most[labels], ranks < fewest[labels])
