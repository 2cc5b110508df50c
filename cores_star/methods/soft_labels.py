"""What a posterior teaches: a few classes for each image, and their probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.labels.posterior import LabelPosterior

SoftLabels = tuple[Tensor, Tensor]
"""[images, a few]: classes, and their probabilities."""


def soft_labels(posterior: LabelPosterior) -> SoftLabels:
    """A rule without probabilities is sure of what it keeps."""
    classes, probabilities = map(torch.from_numpy, posterior.soft_labels())
    return classes, torch.from_numpy(posterior.clean)[
        :, None
    ].float() if posterior.probabilities is None else probabilities


def dense_soft_labels(posterior: LabelPosterior, rows: Tensor, count: int) -> Tensor:
    """[rows, `count` classes], to score predictions against."""
    classes, probabilities = (part[rows] for part in soft_labels(posterior))
    return torch.zeros(len(rows), count).scatter_add_(1, classes, probabilities)


def hedged_labels(posterior: LabelPosterior) -> SoftLabels:
    """To train a head on. Weak classifiers overrule too many labels on ambiguous images, so each keeps some weight."""
    classes, probabilities = soft_labels(posterior)
    if posterior.probabilities is None:
        return classes, probabilities
    doubt = (
        (posterior.ambiguity or 0.0) * (1 - (posterior.evidence or 0.0)) * torch.from_numpy(posterior.labelled)[:, None]
    )
    label_alone = F.one_hot(torch.tensor(0), probabilities.shape[1]).float()
    return classes, probabilities.lerp(label_alone, doubt.float())
