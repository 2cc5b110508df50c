"""Consistency targets from predictions: aligned to the classes' sizes, thresholded and sharpened."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.methods.targets import SoftLabels

_ALIGNING_ROUNDS = 5
_TEMPERATURE = 0.5


def _masses(classes: Tensor, probabilities: Tensor, count: int) -> Tensor:
    """Each class's share. One image is added to each, so that a class that hardly occurs is hardly moved."""
    return F.normalize(torch.ones(count).index_add_(0, classes.flatten(), probabilities.flatten()), p=1, dim=0)


def confident(predicted: SoftLabels, expected: SoftLabels, count: int) -> Tensor:
    """The probabilities to train on, of the predicted classes. They are all 0 for an image that is left out.

    `expected` serves only for the classes' sizes. `count` is the number of classes.
    """
    (classes, probabilities), wanted = predicted, _masses(*expected, count)
    held = probabilities.sum(1, keepdim=True)
    # Left alone, easy classes win ever more of the doubtful images.
    for _ in range(_ALIGNING_ROUNDS):
        factors = wanted / _masses(classes, probabilities, count)
        probabilities = held * F.normalize(probabilities * factors[classes], p=1)
    # The mean follows the network's progress and the number of classes, as no fixed threshold does.
    confidence = probabilities.amax(1, keepdim=True)
    return F.normalize(probabilities ** (1 / _TEMPERATURE), p=1) * (confidence >= confidence.mean())
