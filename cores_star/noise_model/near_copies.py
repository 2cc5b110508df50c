"""Images whose features lie far closer together than chance would put them: copies, bursts, augmented exports.

In d dimensions, the number of chance neighbours within a distance r grows as r^d. The outer neighbours give d and
the local scale, and so how many are to be expected as near as each inner one.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from cores_star.labels.groups import connected
from cores_star.noise_model.class_scores import Standardiser, whitener

_NEIGHBOURS = 32
_CHANCE = 0.003  # two images are joined if fewer others than this are to be expected as near
_CELL, _SPILL = 4096, 0.55  # halves overlap, so that few pairs are parted
_ROUNDING = 2e-3


def near_copies(features: Tensor) -> np.ndarray:
    """Each image's group."""
    standard = Standardiser.of(features)(features)
    count, size = standard.shape
    # Whitening plays down what a class has in common, and leaves what is particular to a picture.
    whitened = standard @ whitener(standard.T @ standard / count, 1 / size)
    whitened /= whitened.square().sum(1).mean().sqrt().clamp(min=1e-12)
    links = [rows[_close_pairs(whitened[rows])] for rows in _cells(standard, torch.arange(count))]
    return connected(count, torch.cat(links).numpy())


def _cells(features: Tensor, rows: Tensor) -> Iterator[Tensor]:
    """Parts that are small enough to search whole, which keeps the cost linear."""
    if len(rows) <= _CELL:
        yield rows
        return
    sample = features[rows[:: len(rows) // 1024]]
    widest = torch.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[0]
    ordered, half = rows[(features[rows] @ widest).argsort(stable=True)], round(_SPILL * len(rows))
    yield from _cells(features, ordered[:half])
    yield from _cells(features, ordered[-half:])


def _close_pairs(features: Tensor) -> Tensor:
    """[pairs, 2]."""
    outer = min(_NEIGHBOURS, len(features) - 1)
    if outer < 2:
        return torch.zeros(0, 2, dtype=torch.long)
    distances, neighbours = torch.cdist(features, features).fill_diagonal_(torch.inf).topk(outer, largest=False)
    scales, middle = distances[:, -1] + _ROUNDING, outer // 2
    growth = (scales / (distances[:, middle - 1] + _ROUNDING)).log().median().clamp(min=1e-6)
    dimensions = math.log(outer / middle) / float(growth)
    expected = outer * (distances / scales[:, None].minimum(scales[neighbours])) ** dimensions
    rows, places = ((expected < _CHANCE) | (distances < _ROUNDING)).nonzero().T
    return torch.stack([rows, neighbours[rows, places]], 1)
