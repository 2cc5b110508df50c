"""The losses of both stages, per sample. All are computed in float32, whatever the logits' precision."""

import torch
import torch.nn.functional as F
from torch import Tensor

# The authors' floor under every probability. It bounds the regularised loss from below.
PROBABILITY_FLOOR = 1e-8


def class_losses(logits: Tensor) -> Tensor:
    """`-log(p_k + 1e-8)` for every class k."""
    return -torch.log(logits.float().softmax(-1) + PROBABILITY_FLOOR)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels, reduction="none")


def confidence_regulariser(logits: Tensor, prior: Tensor, beta: float) -> Tensor:
    """`-beta * sum_k prior_k * l_k`, which rewards confident predictions."""
    return -beta * (class_losses(logits) * prior.float()).sum(-1)


def entropy_regulariser(logits: Tensor, beta: float) -> Tensor:
    """`beta` times the prediction's entropy: the poster's comparison for the confidence regulariser."""
    return beta * (logits.float().softmax(-1) * class_losses(logits)).sum(-1)


def cores_loss(
    logits: Tensor, labels: Tensor, prior: Tensor, beta: float, keep: Tensor | None = None, *, per_sample: bool = False
) -> Tensor:
    """Stage one's loss: the mean of `CE + CR` over the kept samples, or 0 if there are none.

    `per_sample` returns the terms of that mean, for a batch that is spread over processes.
    """
    keep = torch.ones_like(labels) if keep is None else keep
    losses = (cross_entropy(logits, labels) + confidence_regulariser(logits, prior, beta)) * keep
    return losses if per_sample else losses.sum() / keep.sum().clamp(min=1)


def consistency_loss(weak_logits: Tensor, strong_logits: Tensor) -> Tensor:
    """`KL(p(weak) || p(strong))` per sample. No gradient reaches the weak view."""
    log_weak, log_strong = weak_logits.detach().float().log_softmax(-1), strong_logits.float().log_softmax(-1)
    return F.kl_div(log_strong, log_weak, reduction="none", log_target=True).sum(-1)
