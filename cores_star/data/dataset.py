"""The data of a run, whatever its source."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cores_star.common.console import progress
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.seeds import random_state
from cores_star.data.reading.picture import Reading
from cores_star.data.votes import Votes
from cores_star.labels.groups import numbered_groups
from cores_star.labels.posterior import UNLABELLED
from cores_star.store.stacks import Stack, chunks, subset

MOST_IMAGES = 3_000_000
MOST_LISTED = 5_000_000  # before --data.limit
MOST_CLASSES = 5_000


@dataclass(frozen=True)
class Decision:
    """What a person made of an image in a review."""

    kind: str
    """confirmed or changed, of its label; dropped or kept, of its picture alone."""
    label: str
    previous: str
    spot_check: bool = False
    """Whether the image was drawn for the reviewer. Only such answers show how many other labels are wrong."""

    @property
    def is_about_label(self) -> bool:
        return self.kind in ("confirmed", "changed")


@dataclass(frozen=True, kw_only=True)
class Reviewable:
    """Labelled images, some of which a person may have looked at."""

    images: Stack
    """uint8, [count, channels, height, width]."""
    labels: np.ndarray
    folder: Path | None = None
    """What ids are relative to, if they are paths."""
    group_names: np.ndarray | None = None
    """Each image's patient, video or batch, or "" for none."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    """By id. The labels heed them already, and dropped images are gone."""

    @property
    def names(self) -> Sequence[str]:
        """The ids, as tables write them."""
        raise NotImplementedError

    @cached_property
    def _decided(self) -> dict[int, Decision]:
        rows = enumerate(self.names if self.decisions else ())
        return {row: made for row, image in rows if (made := self.decisions.get(image)) and made.is_about_label}

    def _marked(self, rows: Iterable[int]) -> np.ndarray:
        return np.isin(np.arange(len(self.labels)), list(rows)) & (self.labels != UNLABELLED)

    @cached_property
    def trusted(self) -> np.ndarray:
        """Whether a person has vouched for each label."""
        return self._marked(self._decided)

    @cached_property
    def spot_checked(self) -> np.ndarray:
        return self._marked(row for row, made in self._decided.items() if made.spot_check)

    def labels_before_review(self, class_names: list[str]) -> np.ndarray:
        return before_review(self.labels, self._decided, class_names)


def before_review(labels: np.ndarray, decided: dict[int, Decision], class_names: list[str]) -> np.ndarray:
    """An image that had no label, or one that is no class now, has its present one."""
    labels, numbers = labels.copy(), {name: number for number, name in enumerate(class_names)}
    for row, made in decided.items():
        labels[row] = numbers.get(made.previous, labels[row])
    return labels


@dataclass(frozen=True, kw_only=True)
class HeldOut(Reviewable):
    """Images that are only ever scored."""

    name: str = "test"
    """`validation` if they were cut from the noisy training set."""
    ids: list[str] = field(default_factory=list)
    """Empty where they go by position."""

    @property
    def names(self) -> Sequence[str]:
        return self.ids or [str(row) for row in range(len(self.labels))]

    @cached_property
    def fingerprint(self) -> str:
        return _with_pixels(hashlib.sha256(self.labels.astype("<i8").tobytes()), self.images)


def _with_pixels(checksum: "hashlib._Hash", images: Stack) -> str:
    parts = list(chunks(images))
    for rows in progress(parts, "Checking images", len(parts), "part"):
        checksum.update(np.ascontiguousarray(images[rows]).data)
    return checksum.hexdigest()


@dataclass(frozen=True, kw_only=True)
class TrainingData(Reviewable):
    ids: np.ndarray
    """Positions in the source, or paths."""
    class_names: list[str]
    source_size: int
    """Images in the source, before any subset."""
    true_labels: np.ndarray | None = None
    """For scoring only."""
    held_out: HeldOut | None = None
    reading: Reading = field(default_factory=Reading)
    sizes: np.ndarray | None = None
    """The width and height of each image's file."""
    votes: Votes | None = None
    """Where several annotators are named. The labels are then the majority's."""
    left_out: dict[str, int] = field(default_factory=dict)
    """How many of the source's images are neither trained on nor held out, by reason."""

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != UNLABELLED

    @cached_property
    def groups(self) -> np.ndarray | None:
        return None if self.group_names is None else numbered_groups(self.group_names)

    @property
    def names(self) -> Sequence[str]:
        return [str(image) for image in self.ids.tolist()]

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the pixels, labels and class names that are trained on."""
        checksum = hashlib.sha256(repr((self.images.shape, self.class_names)).encode())
        checksum.update(self.labels.astype("<i8").tobytes())
        checksum.update(self.trusted.nonzero()[0].astype("<i8").tobytes())
        if self.groups is not None:
            checksum.update(self.groups.astype("<i8").tobytes())
        return _with_pixels(checksum, self.images)

    def without_answers(self) -> "TrainingData":
        """All that training may see."""
        known = replace(self, true_labels=None, held_out=None)
        vars(known)["fingerprint"] = self.fingerprint  # it takes a pass over the images
        return known

    def subset(self, rows: np.ndarray) -> "TrainingData":
        true_labels = None if self.true_labels is None else self.true_labels[rows]
        return replace(
            self,
            images=subset(self.images, rows),
            labels=self.labels[rows],
            ids=self.ids[rows],
            true_labels=true_labels,
            group_names=None if self.group_names is None else self.group_names[rows],
            sizes=None if self.sizes is None else self.sizes[rows],
            votes=self.votes and self.votes.of(rows),
        )

    def holding_out(self, held: np.ndarray) -> "TrainingData":
        """With the images where `held` is true as its validation part."""
        part = self.subset(held.nonzero()[0])
        held_out = HeldOut(
            images=part.images,
            labels=part.labels,
            name="validation",
            ids=list(part.names),
            folder=self.folder,
            group_names=part.group_names,
            decisions=self.decisions,
        )
        return replace(self.subset((~held).nonzero()[0]), held_out=held_out)


def seeded_subset(count: int, limit: int | None, seed: int) -> np.ndarray:
    return np.sort(random_state(seed, "subset").permutation(count)[:limit])


def check_limits(images: int, class_names: list[str]) -> None:
    classes = len(class_names)
    if classes < 2:
        raise CoresStarError(f"A classifier needs at least two classes; found {listed(class_names) or 'none'}.")
    if classes > MOST_CLASSES:
        raise CoresStarError(
            f"Found {classes:,} classes; the limit is {MOST_CLASSES:,}. Check that the labels are not names or ids."
        )
    if images > MOST_IMAGES:
        raise CoresStarError(
            f"{images:,} images pass the limit of {MOST_IMAGES:,}. Train on a part of them with --data.limit."
        )
