"""What the checks are given, and the results that several of them need."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from cores_star.auditing.class_means import typicality
from cores_star.auditing.copies import find_copies
from cores_star.auditing.neighbours import nearest
from cores_star.data.dataset import TrainingData
from cores_star.data.listing import locate
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import shown
from cores_star.labels.groups import merged, numbered_groups
from cores_star.labels.posterior import LabelPosterior
from cores_star.report.thumbnails import part_of
from cores_star.store.stacks import Stack, joined

_MOST_SEEN_WHOLE = 48  # pixels a side, which the search for copies compares


@dataclass(frozen=True, kw_only=True)
class AuditInputs:
    data: TrainingData
    posterior: LabelPosterior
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
        images = joined(self.data.images, held.images) if held else self.data.images
        return find_copies(images, *self.neighbours, self._full_size)

    def _full_size(self, row: int) -> Image.Image | None:
        part, row = part_of(self.data, row)
        if part.folder is not None and exists(path := locate(part.folder, str(part.ids[row]))):
            return shown(path, self.data.reading)
        pixels = np.array(part.images[row]).transpose(1, 2, 0)
        return Image.fromarray(pixels.squeeze()).convert("RGB") if max(pixels.shape) > _MOST_SEEN_WHOLE else None

    @cached_property
    def related(self) -> np.ndarray:
        """A group for each of those images, that holds its copies and the user's group."""
        held, copies = self.data.held_out, self.copies
        groups = np.where(copies < 0, len(copies) + np.arange(len(copies)), copies)
        if held is None or held.group_names is None or self.data.group_names is None:
            return groups
        return merged(groups, numbered_groups(np.concatenate([self.data.group_names, held.group_names])))

    @cached_property
    def leaked(self) -> np.ndarray:
        """Whether each held-out image is related to a training image."""
        return np.isin(self.related[len(self.data) :], self.related[: len(self.data)])

    @cached_property
    def typicality(self) -> tuple[np.ndarray, np.ndarray]:
        """Each training image's likeness to its own class, and to the class that it is most like."""
        return typicality(self.features, self.data.labels, self.posterior.clean, self.data.classes)


def members(groups: np.ndarray) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for row in (groups >= 0).nonzero()[0].tolist():
        found.setdefault(int(groups[row]), []).append(row)
    return found
