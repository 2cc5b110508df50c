"""How many images each class really has, and the shift of the logits that makes a network predict as many."""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from cores_star.labels.posterior import LabelPosterior

_SINKHORN_STEPS = 30


def right_label_counts(split: LabelPosterior, classes: int) -> Tensor:
    """How many images of each label the split takes to be labelled rightly."""
    is_right = split.clean if split.probabilities is None else 1 - split.scores
    return torch.from_numpy(np.bincount(split.labels[split.labelled], is_right[split.labelled], classes))


def estimate_class_sizes(split: LabelPosterior, classes: int) -> Tensor:
    """The most even sizes that the split allows. With no wrong labels, those are the labels' counts.

    A class has at least its right labels. It has at most its label's count, grown by what it would have lost at about
    twice the set's noise rate. The sizes are estimated once: measured again on a network that has learnt from them,
    a hard class would shrink a little more each time.
    """
    labels = torch.from_numpy(split.labels[split.labelled])
    right = right_label_counts(split, classes)
    most = labels.bincount(minlength=classes) / (right.sum() / len(labels)).clamp(min=1e-3) ** 2

    def filled_to(level: float) -> Tensor:
        return torch.full_like(right, level).clamp(right, most.maximum(right))

    def excess(level: float) -> float:
        return float(filled_to(level).sum()) - len(labels)

    level = brentq(excess, 0, len(labels)) if excess(0) < 0 < excess(len(labels)) else 0
    return filled_to(level)


def aligning_shift(logits: Tensor, sizes: Tensor) -> Tensor:
    """What to add to `logits`, [images, classes], for the mean of their softmax to be in proportion to `sizes`.

    It is found by Sinkhorn's iteration, which normalises the rows and the columns in turn.
    """
    probabilities, wanted = logits.double().softmax(1) + 1e-30, sizes.double().to(logits.device).clamp(min=1e-3)
    factors = torch.ones_like(wanted)
    for _ in range(_SINKHORN_STEPS):
        factors = wanted / (probabilities.T @ (1 / (probabilities @ factors)))
        factors /= factors.max()
    return (factors.log() - factors.log().mean()).float()
