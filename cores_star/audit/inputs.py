"""What the checks are given, and the results that several of them need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cores_star.audit.class_means import typicality
from cores_star.audit.copies import find_copies
from cores_star.audit.neighbours import nearest
from cores_star.common.verdict import Verdict
from cores_star.data.dataset import TrainingData
from cores_star.store.stacks import Stack, joined


@dataclass(frozen=True, kw_only=True)
class AuditInputs:
    data: TrainingData
    verdict: Verdict
    features: Stack
    in_sample: bool
    """Whether the features have seen nothing of the world but this set."""
    held_out_features: Stack | None = None
    held_out_predictions: np.ndarray | None = None

    @cached_property
    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows and distances, of the training images and then the held-out ones."""
        held = self.held_out_features
        return nearest(self.features if held is None else joined(self.features, held))

    @cached_property
    def copies(self) -> np.ndarray:
        """The group of each of those images, or -1."""
        held = self.data.held_out
        return find_copies(joined(self.data.images, held.images) if held else self.data.images, *self.neighbours)

    @cached_property
    def typicality(self) -> tuple[np.ndarray, np.ndarray]:
        """Each training image's likeness to its own class, and to the class that it is most like."""
        return typicality(self.features, self.data.labels, self.verdict.clean, self.data.classes)


def members(groups: np.ndarray) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for row in (groups >= 0).nonzero()[0].tolist():
        found.setdefault(int(groups[row]), []).append(row)
    return found
