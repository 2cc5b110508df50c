"""Groups of images that are copies of one picture."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet

from cores_star.auditing.alignment import likeness
from cores_star.auditing.full_size import LEAST_SIDE, agree
from cores_star.auditing.pixels import square
from cores_star.common.console import progress
from cores_star.labels.groups import connected, firsts
from cores_star.store.row_cache import content_keys
from cores_star.store.stacks import Stack

_LEAST_LIKENESS = 0.9
_SIDE = 96
_TRIED, _PICTURES_KEPT = 3, 4096
_FULL_SIZE_KEPT = 4
_PAIRS, _PAIRS_PER_IMAGE, _BATCH = 12_000, 0.1, 64

FullSize = Callable[[int], Image.Image | None]
"""An image by its row, or None if the thumbnails have shown all there is."""


def find_copies(
    images: Stack, neighbours: np.ndarray, distances: np.ndarray, full_size: FullSize = lambda row: None
) -> np.ndarray:
    """Each image's group, counted from 0, or -1 if it has no copy. Without `full_size`, thumbnails decide."""
    first_of = firsts(content_keys(images))
    links = [np.stack([np.arange(len(images)), first_of], 1)]
    if (side := min(*images.shape[-2:], _SIDE)) >= LEAST_SIDE:
        pairs = _candidates(first_of, neighbours, distances)
        picture = lru_cache(_PICTURES_KEPT)(lambda row: square(images[row], side))
        starts = range(0, len(pairs), _BATCH)
        for start in progress(starts, "Looking for copies", len(starts), "batch"):
            batch = pairs[start : start + _BATCH]
            first, second = (torch.stack([picture(row) for row in rows]).float() for rows in batch.T.tolist())
            links.append(batch[likeness(first, second).numpy() > _LEAST_LIKENESS])
    pairs = np.concatenate(links)
    groups = connected(len(images), _confirmed(pairs[pairs[:, 0] != pairs[:, 1]], full_size))
    shared = np.bincount(groups) > 1
    return np.where(shared[groups], shared.cumsum()[groups] - 1, -1)


def _confirmed(pairs: np.ndarray, full_size: FullSize) -> np.ndarray:
    """Each group is compared by its largest picture. A small copy fits many, and would tie them together."""
    picture, groups = lru_cache(_FULL_SIZE_KEPT)(full_size), DisjointSet(np.unique(pairs).tolist())
    largest, refused, confirmed = dict[int, int](), set[tuple[int, ...]](), []
    for pair in progress(pairs.tolist(), "Comparing at full size", len(pairs), "pair"):
        rows = tuple(sorted(largest.get(groups[row], row) for row in pair))
        if groups.connected(*pair) or rows in refused:
            continue
        first, second = map(picture, rows)
        if first and second and not agree(first, second):
            refused.add(rows)
            continue
        groups.merge(*pair)
        largest[groups[pair[0]]] = rows[bool(first and second and math.prod(second.size) > math.prod(first.size))]
        confirmed.append(pair)
    return np.array(confirmed, np.int64).reshape(-1, 2)


def _candidates(first_of: np.ndarray, neighbours: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """The closest pairs that are not equal already, as many as keeps the cost linear."""
    found = first_of[neighbours]
    differing = found != first_of[:, None]
    rows, places = (differing & (differing.cumsum(1) <= _TRIED)).nonzero()
    low, high = np.sort([first_of[rows], found[rows, places]], axis=0)
    pairs, once = np.unique(low * len(first_of) + high, return_index=True)
    closest = distances[rows, places][once].argsort(stable=True)[: _PAIRS + int(_PAIRS_PER_IMAGE * len(first_of))]
    return np.stack(np.divmod(pairs[np.sort(closest)], len(first_of)), 1)
