"""Images that belong together, as a number for each image's group, and folds that keep them together."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

FOLDS = 5
_MOST_OF_A_CLASS = 0.75


def numbered_groups(names: np.ndarray) -> np.ndarray:
    """An image whose group has no name is one of its own."""
    numbers = np.unique(names, return_inverse=True)[1]
    return np.where(names == "", len(names) + np.arange(len(names)), numbers)


def connected(count: int, pairs: np.ndarray) -> np.ndarray:
    """The groups that `pairs`, [pairs, 2], tie `count` images into."""
    graph = coo_array((np.ones(len(pairs), np.float32), tuple(pairs.T)), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def firsts(groups: np.ndarray) -> np.ndarray:
    """For each image, the first row of its group."""
    _, first, numbers = np.unique(groups, return_index=True, return_inverse=True)
    return first[numbers]


def merged(*groupings: np.ndarray) -> np.ndarray:
    """Images that share a group in any grouping share one in the result."""
    rows = np.arange(len(groupings[0]))
    return connected(len(rows), np.concatenate([np.stack([rows, firsts(groups)], 1) for groups in groupings]))


def by_label(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The groups, cut so that each has one label."""
    return np.unique(groups * (labels.max() + 2) + labels + 1, return_inverse=True)[1]


def confined(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each image shares its group with most of its label's images, so that no other fold could teach it."""
    parts = by_label(groups, labels)
    together = np.bincount(parts)[parts]
    return (labels >= 0) & (together > 1) & (together > _MOST_OF_A_CLASS * np.bincount(labels + 1)[labels + 1])


def loosened(groups: np.ndarray, labels: np.ndarray, finer: np.ndarray | None = None) -> np.ndarray:
    """Confined images leave their group: for their `finer` one, or each for its own."""
    finer = np.arange(len(groups)) if finer is None else finer
    return np.where(confined(groups, labels), groups.max() + 1 + finer, groups)


def assign_folds(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's fold. Groups are dealt out in turn, label by label and from the largest."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    parts = by_label(numbers, labels)
    commonest = np.zeros(len(sizes), np.int64)
    rising = np.bincount(parts)[parts].argsort(stable=True)
    commonest[numbers[rising]] = labels[rising]
    order = np.lexsort((np.random.default_rng(0).permutation(len(sizes)), -sizes, commonest))
    return (order.argsort() % FOLDS)[numbers].astype(np.int8)
