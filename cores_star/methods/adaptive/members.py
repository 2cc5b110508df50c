"""The images that the rule is fitted to. Near copies with one label become one member."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cores_star.common.groups import assign_folds, by_label, loosened, merged
from cores_star.common.verdict import UNLABELLED
from cores_star.engine.batching import rank_within
from cores_star.methods.adaptive.near_copies import near_copies
from cores_star.store.stacks import Stack

# Limits on memory: of a larger set, a sample is fitted and the rest is judged in parts.
_MOST_IMAGES, _MOST_CELLS = 100_000, 2**24


@dataclass(frozen=True, kw_only=True)
class Members:
    features: Tensor
    labels: Tensor
    weights: Tensor
    """With mean 1. Copies with several labels share the weight of one image."""
    own_folds: Tensor
    rows: Tensor
    places: Tensor
    """The images that are fitted, and the member that stands for each."""
    folds: np.ndarray
    """Of all images."""


def choose_members(
    features: Stack, labels: np.ndarray, classes: int, groups: np.ndarray | None, find_copies: bool
) -> Members:
    rows = _sample(torch.from_numpy(labels), min(_MOST_IMAGES, _MOST_CELLS // classes))
    values, copies = torch.as_tensor(features[rows]).float(), np.arange(len(labels))
    if find_copies:
        copies[rows] = len(labels) + near_copies(values)
    # A class that is one tight cluster looks like a burst, and could not be learnt from the other folds.
    copies = loosened(copies, labels)
    together = copies if groups is None else loosened(merged(copies, groups), labels, copies)
    folds = assign_folds(together, labels)

    _, first, places, sizes = np.unique(
        by_label(copies[rows], labels[rows]), return_index=True, return_inverse=True, return_counts=True
    )
    sums = torch.zeros(len(first), values.shape[1]).index_add_(0, torch.from_numpy(places), values)
    shares = sizes / np.bincount(copies[rows])[copies[rows[first]]]
    return Members(
        features=sums / torch.from_numpy(sizes)[:, None],
        labels=torch.from_numpy(labels[rows[first]]),
        weights=torch.from_numpy(shares / shares.mean()).float(),
        own_folds=torch.from_numpy(folds[rows[first]]),
        rows=torch.from_numpy(rows),
        places=torch.from_numpy(places),
        folds=folds,
    )


def _sample(labels: Tensor, most: int) -> np.ndarray:
    """Labelled rows, with the classes in proportion."""
    labelled = (labels != UNLABELLED).nonzero()[:, 0]
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    places = rank_within(labels[labelled], order) / labels[labelled].bincount()[labels[labelled]]
    return labelled[places.argsort(stable=True)[:most]].sort().values.numpy()
