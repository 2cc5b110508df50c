"""Which of a user's images to hold out for scoring."""

import numpy as np

from cores_star.common.seeds import random_state


def validation_rows(
    rows: np.ndarray, labels: np.ndarray, groups: np.ndarray | None, share: float, seed: int
) -> np.ndarray:
    """No class loses its last image."""
    random = random_state(seed, "validation")
    if groups is None:
        return _of_each_class(rows, labels, share, random)
    rows = rows[labels[rows] >= 0]
    return rows[_whole_groups(labels[rows], groups[rows], share, random)]


def _of_each_class(rows: np.ndarray, labels: np.ndarray, share: float, random: np.random.RandomState) -> np.ndarray:
    held = []
    for label in range(labels.max() + 1):
        members = random.permutation(rows[labels[rows] == label])
        held.append(members[: min(round(share * len(members)), max(len(members) - 1, 0))])
    return np.sort(np.concatenate(held))


def _whole_groups(labels: np.ndarray, groups: np.ndarray, share: float, random: np.random.RandomState) -> np.ndarray:
    """Groups are taken in a random order, each if it brings the classes nearer to their share."""
    order = groups.argsort(stable=True)
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    left = np.bincount(labels)
    wanted, held = share * left, np.zeros(len(labels), bool)
    too_large = []
    for group in (members[number] for number in random.permutation(len(members))):
        classes, counts = np.unique(labels[group], return_counts=True)
        if (counts >= left[classes]).any():
            continue
        if np.abs(wanted[classes] - counts).sum() < np.abs(wanted[classes]).sum():
            held[group] = True
            wanted[classes] -= counts
            left[classes] -= counts
        else:
            too_large.append(group)
    if too_large and not held.any():
        held[min(too_large, key=len)] = True
    return held
