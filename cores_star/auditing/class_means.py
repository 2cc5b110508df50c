"""The cosine between images and the classes' mean features."""

import numpy as np
import torch
import torch.nn.functional as F

from cores_star.common.console import progress
from cores_star.store.stacks import Stack

_PART = 4096
# An outlier's likeness is below this share of the median, and this many deviations below it.
_SHARE, _DEVIATIONS = 1 / 3, 3.0


def _parts(count: int) -> list[slice]:
    return [slice(start, start + _PART) for start in range(0, count, _PART)]


def least_likeness(likeness: np.ndarray) -> float:
    median = float(np.median(likeness))
    deviation = 1.4826 * float(np.median(np.abs(likeness - median)))
    return min(_SHARE * median, median - _DEVIATIONS * deviation)


def class_sums(features: Stack, labels: np.ndarray, clean: np.ndarray, classes: int) -> torch.Tensor:
    """Of the kept images' directions."""
    sums = torch.zeros(classes, features.shape[1])
    for rows in _parts(len(labels)):
        directions = F.normalize(torch.tensor(features[rows]))[clean[rows]]
        sums.index_add_(0, torch.from_numpy(labels[rows][clean[rows]]), directions)
    return sums


def typicality(features: Stack, labels: np.ndarray, clean: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """The cosine to the image's own class and to its nearest. Means are of the other kept images."""
    parts, sums = _parts(len(labels)), class_sums(features, labels, clean, classes)
    given, kept = torch.from_numpy(labels).clamp(min=0), torch.from_numpy(clean).float()
    own, nearest = np.zeros((2, len(labels)), np.float32)
    for rows in progress(parts, "Comparing with the classes", len(parts), "part"):
        directions = F.normalize(torch.tensor(features[rows]))
        alike = (directions * F.normalize(sums[given[rows]] - directions * kept[rows, None], eps=1e-3)).sum(1)
        cosines = (directions @ F.normalize(sums).T).scatter_(1, given[rows, None], alike[:, None])
        own[rows], nearest[rows] = alike.numpy(), cosines.amax(1).numpy()
    return own, nearest
