"""What a verdict teaches: a few classes for each image, and their probabilities."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.verdict import Verdict

_ALIGNMENT_POWER, _MOST_ALIGNED = 3, 0.5


def _soft_labels(verdict: Verdict) -> tuple[Tensor, Tensor]:
    """A rule without probabilities is sure of what it keeps."""
    classes, probabilities = map(torch.from_numpy, verdict.soft_labels())
    return classes, torch.from_numpy(verdict.clean)[:, None].float() if verdict.probabilities is None else probabilities


def dense_soft_labels(verdict: Verdict, rows: Tensor, count: int) -> Tensor:
    """[rows, `count` classes], to score predictions against."""
    classes, probabilities = (part[rows] for part in _soft_labels(verdict))
    return torch.zeros(len(rows), count).scatter_add_(1, classes, probabilities)


def targets(verdict: Verdict) -> tuple[Tensor, Tensor]:
    """To train on."""
    classes, probabilities = _soft_labels(verdict)
    return classes, aligned(classes, hedged(probabilities, verdict), torch.from_numpy(verdict.labels[verdict.labelled]))


def hedged(probabilities: Tensor, verdict: Verdict) -> Tensor:
    """Weak classifiers overrule too many labels on ambiguous images. Each keeps a share of its say."""
    doubt = (verdict.ambiguity or 0.0) * (1 - (verdict.evidence or 0.0)) * torch.from_numpy(verdict.labelled)[:, None]
    label_alone = F.one_hot(torch.tensor(0), probabilities.shape[1]).float()
    return probabilities.lerp(label_alone, doubt.float())


def aligned(classes: Tensor, probabilities: Tensor, labels: Tensor) -> Tensor:
    """Soft labels favour the classes that are easy to see. This draws the classes' sizes back towards the labels'.

    It is bounded, since a label that attracts mistakes does overstate its class.
    """
    sizes = classes.flatten().bincount(probabilities.flatten(), int(labels.max()) + 1)
    shortfall = ((labels.bincount(minlength=len(sizes)) + 1) / (sizes + 1)).log()
    factors = (_ALIGNMENT_POWER * (shortfall - shortfall.median()).clamp(-_MOST_ALIGNED, _MOST_ALIGNED)).exp()
    return F.normalize(probabilities * factors[classes], p=1) * probabilities.sum(1, keepdim=True)
