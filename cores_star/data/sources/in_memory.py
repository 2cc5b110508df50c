"""Arrays and torch Datasets, as the Python API receives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import UNLABELLED, HeldOut, TrainingData, check_limits
from cores_star.data.reading.decoding import as_shown
from cores_star.data.reading.depth import PixelRange, extremes, fitting_range, is_deep


def from_memory(images: Any, labels: Any, test: Any, class_names: Sequence[str] | None) -> TrainingData:
    pictures, given = _pair(images, labels)
    own_names = _own_names(images, given)
    names = [str(name) for name in class_names] if class_names is not None else own_names
    if names is None:
        values: list[Any] = [value for value in np.unique(given).tolist() if value not in (UNLABELLED, "")]
        names = [str(value) for value in values]
    else:
        values = list(range(len(names))) if given.dtype.kind == "i" else names
    if len(set(names)) < len(names):
        raise CoresStarError("class_names holds a name twice. Give each class its own.")
    check_limits(len(pictures), names)
    deep = (
        [] if isinstance(pictures, np.ndarray) else [p for p in pictures if isinstance(p, Image.Image) and is_deep(p)]
    )
    pixel_range = fitting_range(map(extremes, deep))
    pixels = _stacked(pictures, pixel_range)
    numbers = {value: number for number, value in enumerate(values)} | {UNLABELLED: UNLABELLED, "": UNLABELLED}
    held_out = None
    if test is not None:
        test_pictures, test_labels = _pair(*test) if isinstance(test, tuple) else _pair(test, None)
        test_pixels, known = _stacked(test_pictures, pixel_range), numbers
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
        held_out = HeldOut(images=test_pixels[scored], labels=found[scored])
    return TrainingData(
        images=pixels,
        labels=_numbered(given, numbers, "training"),
        ids=np.arange(len(pixels)),
        class_names=names,
        source_size=len(pixels),
        held_out=held_out,
        pixel_range=pixel_range,
    )


def _own_names(dataset: Any, labels: np.ndarray) -> list[str] | None:
    """The names that a torchvision data set has for its numbers."""
    names = getattr(dataset, "classes", None)
    fits = isinstance(names, list) and labels.dtype.kind == "i" and labels.max() < len(names)
    return [str(name) for name in names or ()] if fits else None


def _pair(images: Any, labels: Any) -> tuple[Any, np.ndarray]:
    if not len(images):
        raise CoresStarError("There are no images. Pass at least one of each class.")
    if labels is None:
        if not isinstance(images[0], tuple | list):
            raise CoresStarError("Pass labels with the images, or a Dataset of (image, label) pairs.")
        images, labels = zip(*(images[row][:2] for row in range(len(images))), strict=True)
    whole = isinstance(images, np.ndarray | torch.Tensor)
    pictures, given = _array(images) if whole else [images[row] for row in range(len(images))], _labels(labels)
    if given.shape != (len(pictures),):
        raise CoresStarError(
            f"Got {len(pictures):,} images and labels of shape {given.shape}. Pass one label per image."
        )
    return pictures, given


def _array(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _stacked(pictures: Any, pixel_range: PixelRange) -> np.ndarray:
    if not isinstance(pictures, np.ndarray):
        grey = all(isinstance(picture, Image.Image) and picture.mode == "L" for picture in pictures)
        pictures = [
            _array(
                as_shown(picture, pixel_range).convert("L" if grey else "RGB")
                if isinstance(picture, Image.Image)
                else picture
            )
            for picture in pictures
        ]
        if len(shapes := {picture.shape for picture in pictures}) > 1:
            raise CoresStarError(f"The images differ in shape: {listed(sorted(shapes), 3)}. Resize them to one.")
    return _pixels(_array(pictures))


def _pixels(images: np.ndarray) -> np.ndarray:
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] not in (1, 3):
        images = images.transpose(0, 3, 1, 2)
    if images.ndim != 4 or images.shape[1] not in (1, 3) or min(images.shape[2:]) < 4:
        raise CoresStarError(
            "Expected images of shape [count, height, width], with 1 or 3 channels before or after the sides, "
            "and at least 4 pixels a side."
        )
    if images.dtype != np.uint8:
        white = 1 if images.dtype.kind in "fb" else 255
        if not (images.min() >= 0 and images.max() <= white):
            raise CoresStarError(
                f"Pixels run from {images.min()} to {images.max()}. "
                "Pass uint8, or floats in [0, 1] that are not normalised."
            )
        images = (images * np.float32(255 / white)).round().astype(np.uint8)
    return np.ascontiguousarray(images)


def _labels(labels: Any) -> np.ndarray:
    """Whole numbers with -1 for a missing label, or names with "" for one."""
    items = [
        item.tolist() if hasattr(item, "tolist") else item
        for item in (labels.tolist() if hasattr(labels, "tolist") else labels)
    ]
    if any(isinstance(item, list | tuple | set) for item in items):
        if not all(
            isinstance(row, list | tuple) and len(row) == len(items[0]) > 1 and set(row) <= {0, 1} and sum(row) <= 1
            for row in items
        ):
            raise CoresStarError("Some images have a list of labels. Pass one label per image, or one-hot rows.")
        items = [row.index(1) if any(row) else None for row in items]
    # pandas' NA is neither text nor a number, and cannot be compared.
    items = [
        None if type(item).__name__ in ("NAType", "NaTType") or item != item or item == UNLABELLED else item
        for item in items
    ]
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
