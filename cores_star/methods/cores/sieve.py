"""The paper's sample sieve, as functions of tensors."""

import torch
from torch import Tensor

from cores_star.methods.cores.losses import class_losses, cross_entropy


def sieve_scores(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy minus the mean loss over all classes. Higher is more suspect."""
    logits = logits.detach()
    return cross_entropy(logits, labels) - class_losses(logits).mean(-1)


def sieve_keep(logits: Tensor, labels: Tensor) -> Tensor:
    """True where the score is at most 0, which holds for every label with a probability above 1/K."""
    return sieve_scores(logits, labels) <= 0


def label_prior(labels: Tensor, classes: int, keep: Tensor | None = None) -> Tensor:
    """Label frequencies among the kept samples."""
    weights = torch.ones_like(labels, dtype=torch.float32) if keep is None else keep.float()
    counts = weights.new_zeros(classes).index_add_(0, labels, weights)
    return counts / counts.sum().clamp(min=1)
