"""Images and labels as the Python API receives them: arrays, lists and torch Datasets."""

from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import MOST_LISTED, HeldOut, TrainingData
from cores_star.data.listing import tidy_label
from cores_star.data.reading.depth import PixelRange
from cores_star.data.reading.objects import read_pixels
from cores_star.data.reading.picture import Reading
from cores_star.data.spellings import refuse_respellings
from cores_star.labels.posterior import UNLABELLED
from cores_star.store.stacks import Stack, subset


def from_memory(
    images: Any, labels: Any, test: Any, class_names: Sequence[str] | None, groups: Any = None
) -> TrainingData:
    pixels, given, pixel_range = _read(images, labels)
    own_names = _own_names(images, given)
    names, numbers = _classes(given, own_names if class_names is None else class_names)
    held_out = None
    if test is not None:
        test_images, test_labels = test if isinstance(test, tuple) else (test, None)
        test_pixels, test_labels, _ = _read(test_images, test_labels, pixel_range)
        known = numbers
        if test_pixels.shape[1:] != pixels.shape[1:]:
            raise CoresStarError(
                f"Test images have shape {test_pixels.shape[1:]}, not {pixels.shape[1:]}. Resize them."
            )
        if own_names and (theirs := _own_names(test, test_labels)):  # each folder numbers its own classes
            test_labels = np.array([*theirs, ""])[test_labels]
            known = {name: number for number, name in enumerate(own_names)} | {"": UNLABELLED}
        found = _numbered(test_labels, known, "test")
        if not (scored := found != UNLABELLED).any():
            raise CoresStarError("No test image has a label. Label them, or leave out `test`.")
        held_out = HeldOut(images=subset(test_pixels, scored), labels=found[scored])
    return TrainingData(
        images=pixels,
        labels=_numbered(given, numbers, "training"),
        ids=np.arange(len(pixels)),
        class_names=names,
        source_size=len(pixels),
        held_out=held_out,
        reading=Reading(pixel_range),
        group_names=None if groups is None else group_names_of(groups, len(pixels)),
    )


def group_names_of(groups: Any, count: int) -> np.ndarray:
    items = _items(groups)
    if len(items) != count or any(isinstance(item, list | tuple | set) for item in items):
        raise CoresStarError(f"Pass one group for each of the {count:,} images: a name, a number, or None for none.")
    names = ["" if _is_missing(item) else tidy_label(str(item)) for item in items]
    refuse_respellings(names, "groups", "groups=")
    return np.array(names)


def numbered_labels(labels: Any, class_names: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
    given = _labels(labels)
    names, numbers = _classes(given, class_names)
    return _numbered(given, numbers, "training"), names


def _classes(labels: np.ndarray, class_names: Sequence[str] | None) -> tuple[list[str], dict[Any, int]]:
    """The classes' names, and the class that each label stands for."""
    if class_names is None:
        values: list[Any] = [value for value in np.unique(labels).tolist() if value not in (UNLABELLED, "")]
        names = [str(value) for value in values]
    else:
        names = [str(name) for name in class_names]
        values = list(range(len(names))) if labels.dtype.kind == "i" else names
    if len(set(names)) < len(names):
        raise CoresStarError("class_names holds a name twice. Give each class its own.")
    return names, {value: number for number, value in enumerate(values)} | {UNLABELLED: UNLABELLED, "": UNLABELLED}


def _own_names(dataset: Any, labels: np.ndarray) -> list[str] | None:
    """The names that a torchvision data set has for its numbers."""
    names = getattr(dataset, "classes", None)
    fits = isinstance(names, list) and labels.dtype.kind == "i" and labels.max() < len(names)
    return [str(name) for name in names or ()] if fits else None


def _read(images: Any, labels: Any, pixel_range: PixelRange = None) -> tuple[Stack, np.ndarray, PixelRange]:
    if isinstance(images, str | PurePath):
        raise CoresStarError("Beside images in memory, test= takes (images, labels) or a Dataset, not a path.")
    if not (count := len(images)):
        raise CoresStarError("There are no images. Pass at least one of each class.")
    if count > MOST_LISTED:
        raise CoresStarError(f"{count:,} images pass the limit of {MOST_LISTED:,}. Pass a part of them.")
    if labels is None and not isinstance(images[0], tuple | list):
        raise CoresStarError("Pass labels with the images, or a Dataset of (image, label) pairs.")
    if labels is not None and (given := _labels(labels)).shape != (count,):
        raise CoresStarError(f"Got {count:,} images and labels of shape {given.shape}. Pass one label per image.")
    pixels, found, pixel_range = read_pixels(images, labels is None, pixel_range)
    return pixels, _labels(found) if labels is None else given, pixel_range


def _items(values: Any) -> list[Any]:
    """Plain Python values, from a list, an array, a tensor, or a table. A single column gives its cells."""
    values = values.to_numpy(object) if hasattr(values, "iloc") else values
    values = values.toarray() if hasattr(values, "toarray") else values
    if isinstance(values, str | PurePath) or not isinstance(values, Iterable):
        raise CoresStarError(f"Expected an entry for each image, not {values!r}. Pass a list or an array.")
    values = values.tolist() if hasattr(values, "tolist") else values
    items = [item.tolist() if hasattr(item, "tolist") else item for item in values]
    return [item[0] if isinstance(item, list) and len(item) == 1 else item for item in items]


def _is_missing(item: Any) -> bool:
    # pandas' NA is neither text nor a number, and cannot be compared.
    return item is None or type(item).__name__ in ("NAType", "NaTType") or item != item


def _labels(labels: Any) -> np.ndarray:
    """Whole numbers with -1 for a missing label, or names with "" for one."""
    items = _items(labels)
    if any(isinstance(item, list | tuple | set) for item in items):
        if not all(
            isinstance(row, list | tuple) and len(row) == len(items[0]) > 1 and set(row) <= {0, 1} and sum(row) <= 1
            for row in items
        ):
            raise CoresStarError("Some images have a list of labels. Pass one label per image, or one-hot rows.")
        names = list(getattr(labels, "columns", range(len(items[0]))))
        items = [names[row.index(1)] if any(row) else None for row in items]
    items = [None if _is_missing(item) or item == UNLABELLED else item for item in items]
    if not all(item is None or isinstance(item, int | float) for item in items):
        return np.array(["" if item is None else str(item) for item in items])
    array = np.array([UNLABELLED if item is None else item for item in items], dtype=float)
    if not (np.isfinite(array) & (array == array.round())).all():
        raise CoresStarError("Some labels are fractions. Pass class numbers or names.")
    return array.astype(np.int64)


def _numbered(labels: np.ndarray, numbers: dict[Any, int], role: str) -> np.ndarray:
    if unknown := sorted(set(labels.tolist()) - set(numbers)):
        raise CoresStarError(
            f"These {role} labels are not among the classes: {listed(unknown)}. "
            "Remove those images, or list every class in class_names (numbers count from 0)."
        )
    return np.array([numbers[label] for label in labels.tolist()], dtype=np.int64)
