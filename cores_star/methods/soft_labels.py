"""What a verdict teaches: a few classes for each image, and their probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.verdict import Verdict

SoftLabels = tuple[Tensor, Tensor]
"""[images, a few]: classes, and their probabilities."""


def soft_labels(verdict: Verdict) -> SoftLabels:
    """A rule without probabilities is sure of what it keeps."""
    classes, probabilities = map(torch.from_numpy, verdict.soft_labels())
    return classes, torch.from_numpy(verdict.clean)[:, None].float() if verdict.probabilities is None else probabilities


def dense_soft_labels(verdict: Verdict, rows: Tensor, count: int) -> Tensor:
    """[rows, `count` classes], to score predictions against."""
    classes, probabilities = (part[rows] for part in soft_labels(verdict))
    return torch.zeros(len(rows), count).scatter_add_(1, classes, probabilities)


def hedged_labels(verdict: Verdict) -> SoftLabels:
    """To train a head on. Weak classifiers overrule too many labels on ambiguous images, so each keeps some weight."""
    classes, probabilities = soft_labels(verdict)
    if verdict.probabilities is None:
        return classes, probabilities
    doubt = (verdict.ambiguity or 0.0) * (1 - (verdict.evidence or 0.0)) * torch.from_numpy(verdict.labelled)[:, None]
    label_alone = F.one_hot(torch.tensor(0), probabilities.shape[1]).float()
    return classes, probabilities.lerp(label_alone, doubt.float())
