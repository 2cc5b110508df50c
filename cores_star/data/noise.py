"""Synthetic label noise. The rate is always the expected share of labels that end up wrong."""

import numpy as np

from cores_star.common.seeds import random_state
from cores_star.labels.posterior import UNLABELLED
from cores_star.settings.config import NoiseConfig
from cores_star.store.stacks import Stack, chunks

_FLIP_SPREAD = 0.1


def corrupt(images: Stack, labels: np.ndarray, classes: int, noise: NoiseConfig, seed: int) -> np.ndarray:
    if noise.kind == "none" or noise.rate == 0:
        return labels
    random = random_state(seed, "noise")
    probabilities: np.ndarray | float = noise.rate
    if noise.kind == "symmetric":
        others = (labels + random.randint(1, classes, len(labels))) % classes
    elif noise.kind == "pair":
        others = (labels + 1) % classes
    else:
        probabilities = _flip_probabilities(len(labels), noise.rate, random)
        others = _projected_classes(images, labels, classes, noise.kind == "instance-classwise", random)
    flipped = (random.random_sample(len(labels)) < probabilities) & (labels != UNLABELLED)
    return np.where(flipped, others, labels)


def _flip_probabilities(count: int, rate: float, random: np.random.RandomState) -> np.ndarray:
    probabilities = np.zeros(count)
    while (outside := (probabilities <= 0) | (probabilities >= 1)).any():
        probabilities[outside] = random.normal(rate, _FLIP_SPREAD, outside.sum())
    return probabilities


def _projected_classes(
    images: Stack, labels: np.ndarray, classes: int, classwise: bool, random: np.random.RandomState
) -> np.ndarray:
    """Draw another class for each image from the softmax of a random projection of its pixels."""
    others = np.zeros_like(labels)
    groups = [np.flatnonzero(labels == k) for k in range(classes)] if classwise else [np.arange(len(labels))]
    for group in groups:
        projection = random.standard_normal((images[0].size, classes))
        for part in chunks(images, len(group)):
            rows = group[part]
            scores = images[rows].reshape(len(rows), -1) @ projection
            scores[np.arange(len(rows)), labels[rows]] = -np.inf
            others[rows] = (scores + random.gumbel(size=scores.shape)).argmax(1)
    return others
