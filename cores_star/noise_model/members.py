"""The images that the rule is fitted to. Near copies with one label become one member."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cores_star.engine.batching import rank_within
from cores_star.labels.groups import assign_folds, by_label, loosened, merged
from cores_star.labels.posterior import UNLABELLED
from cores_star.noise_model.near_copies import near_copies
from cores_star.store.stacks import Stack

# Limits on memory: of a larger set, a sample is fitted and the rest is judged in parts.
_MOST_IMAGES, _MOST_CELLS = 100_000, 2**24


@dataclass(frozen=True, kw_only=True)
class Members:
    features: Tensor
    labels: Tensor
    answers: Tensor
    """The class that a person has found in a review, or -1."""
    weights: Tensor
    """With mean 1. Copies with several labels share the weight of one image."""
    own_folds: Tensor
    places: Tensor
    folds: np.ndarray
    """Of all images: the member that stands for each, or -1, and its fold."""

    def with_answers(self, soft_labels: Tensor, held_out: Tensor) -> Tensor:
        """With the answers in their place, outside the members that are `held_out`."""
        answers = self.answers[:, None] == torch.arange(soft_labels.shape[1])
        return torch.where((answers.any(1) & ~held_out)[:, None], answers.float(), soft_labels)


def folds_of(
    features: Stack, labels: np.ndarray, classes: int, groups: np.ndarray | None, find_copies: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each image's fold, and its group of near copies."""
    copies = np.arange(len(labels))
    if find_copies:
        rows = _sample(labels, classes)
        copies[rows] = len(labels) + near_copies(torch.as_tensor(features[rows]).float())
    # A class that is one tight cluster looks like a burst, and could not be learnt from the other folds.
    copies = loosened(copies, labels)
    together = copies if groups is None else loosened(merged(copies, groups), labels, copies)
    return assign_folds(together, labels), copies


def choose_members(
    features: Stack, labels: np.ndarray, classes: int, folds: np.ndarray, copies: np.ndarray, answers: np.ndarray
) -> Members:
    rows = _sample(labels, classes)
    values = torch.as_tensor(features[rows]).float()
    _, first, places, sizes = np.unique(
        by_label(copies[rows], labels[rows]), return_index=True, return_inverse=True, return_counts=True
    )
    sums = torch.zeros(len(first), values.shape[1]).index_add_(0, torch.from_numpy(places), values)
    shares = sizes / np.bincount(copies[rows])[copies[rows[first]]]
    return Members(
        features=sums / torch.from_numpy(sizes)[:, None],
        labels=torch.from_numpy(labels[rows[first]]),
        answers=torch.from_numpy(answers[rows[first]]),
        weights=torch.from_numpy(shares / shares.mean()).float(),
        own_folds=torch.from_numpy(folds[rows[first]]),
        places=torch.full((len(labels),), -1).index_put_((torch.from_numpy(rows),), torch.from_numpy(places)),
        folds=folds,
    )


def _sample(given: np.ndarray, classes: int) -> np.ndarray:
    """Labelled rows, with the classes in proportion."""
    labels, most = torch.from_numpy(given), min(_MOST_IMAGES, _MOST_CELLS // classes)
    labelled = (labels != UNLABELLED).nonzero()[:, 0]
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    places = rank_within(labels[labelled], order) / labels[labelled].bincount()[labels[labelled]]
    return labelled[places.argsort(stable=True)[:most]].sort().values.numpy()
