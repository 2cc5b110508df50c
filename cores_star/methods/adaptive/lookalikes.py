"""Noise that runs between classes that look alike, as people's mistakes do.

Such mistakes gather on ambiguous images, where the likelihood cannot tell them from the model's own doubt. If they are
common even on clear images, the transition matrix is flattened: the image counts for more, and its label for less.
"""

import torch
from torch import Tensor

from cores_star.methods.adaptive.tuning import Tuning


def lookalike_share(similarities: Tensor, memberships: Tensor, labels: Tensor, *, weak: bool = False) -> float:
    """The share of wrong labels, each counted from 1 if it names the most similar class to -1 for the least."""
    classes = similarities.shape[1]
    if classes == 2:
        return 0.0
    looks = (memberships.T @ (similarities - similarities.mean(0))).fill_diagonal_(-torch.inf)
    closeness = 2 * (looks.argsort(stable=True).argsort() - 1) / (classes - 2) - 1
    errors = torch.zeros(classes, classes).index_add_(0, labels, memberships).T.fill_diagonal_(0)
    if weak:
        # A network learns to see a label that attracts noise in every class, so none counts for more than its class.
        errors = errors * (memberships.sum(0) / labels.bincount(minlength=classes).clamp(min=1)).clamp(max=1)
    return float((errors * closeness).sum()) / len(labels)


def allow_for_lookalikes(transition: Tensor, share: float, confidence: float, tuning: Tuning) -> Tensor:
    need = min(max(2 * share / tuning.lookalike_share - 1, 0), 1)
    return transition ** (1 - need * (1 - confidence**tuning.lookalike_power))
