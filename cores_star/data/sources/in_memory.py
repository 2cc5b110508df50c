"""Arrays and torch Datasets, as the Python API receives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import UNLABELLED, HeldOut, TrainingData, check_limits


def from_memory(images: Any, labels: Any, test: Any, class_names: Sequence[str] | None) -> TrainingData:
    pixels, given = _pair(images, labels)
    numbered = given.dtype.kind == "i"
    if class_names is not None:
        names = [str(name) for name in class_names]
        values: list[Any] = list(range(len(names))) if numbered else names
    else:
        values = [value for value in np.unique(given).tolist() if value not in (UNLABELLED, "")]
        names = [str(value) for value in values]
    if len(set(names)) < len(names):
        raise CoresStarError("class_names holds a name twice. Give each class its own.")
    check_limits(len(pixels), names)
    held_out = None
    if test is not None:
        test_pixels, test_labels = _pair(*test) if isinstance(test, tuple) else _pair(test, None)
        if test_pixels.shape[1:] != pixels.shape[1:]:
            raise CoresStarError(
                f"Test images have shape {test_pixels.shape[1:]}, not {pixels.shape[1:]}. Resize them."
            )
        held_out = HeldOut(
            images=test_pixels, labels=_numbered(test_labels, {v: n for n, v in enumerate(values)}, "test")
        )
    numbers = {value: number for number, value in enumerate(values)} | {UNLABELLED: UNLABELLED, "": UNLABELLED}
    return TrainingData(
        images=pixels,
        labels=_numbered(given, numbers, "training"),
        ids=np.arange(len(pixels)),
        class_names=names,
        source_size=len(pixels),
        held_out=held_out,
    )


def _pair(images: Any, labels: Any) -> tuple[np.ndarray, np.ndarray]:
    if not len(images):
        raise CoresStarError("There are no images. Pass at least one of each class.")
    if labels is None:
        if not isinstance(images[0], tuple | list):
            raise CoresStarError("Pass labels with the images, or a Dataset of (image, label) pairs.")
        images, labels = zip(*(images[row][:2] for row in range(len(images))), strict=True)
    if not isinstance(images, np.ndarray | torch.Tensor):
        images = [_array(images[row]) for row in range(len(images))]
        if len(shapes := {image.shape for image in images}) > 1:
            raise CoresStarError(f"The images differ in shape: {listed(sorted(shapes), 3)}. Resize them to one.")
    pixels, given = _pixels(_array(images)), _labels(labels)
    if given.shape != (len(pixels),):
        raise CoresStarError(f"Got {len(pixels):,} images and labels of shape {given.shape}. Pass one label per image.")
    return pixels, given


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Image.Image) and values.mode != "L":
        values = values.convert("RGB")
    return values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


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
    array = _array(labels)
    if array.dtype.kind not in "iufb":
        return np.array(["" if label is None or label != label else str(label) for label in array.tolist()])
    array = np.nan_to_num(array.astype(float), nan=UNLABELLED)
    if (array != array.round()).any():
        raise CoresStarError("Some labels are fractions. Pass class numbers or names.")
    return array.astype(np.int64)


def _numbered(labels: np.ndarray, numbers: dict[Any, int], role: str) -> np.ndarray:
    if unknown := sorted(set(labels.tolist()) - set(numbers)):
        raise CoresStarError(
            f"These {role} labels are not among the classes: {listed(unknown)}. "
            "Remove those images, or list every class in class_names (numbers count from 0)."
        )
    return np.array([numbers[label] for label in labels.tolist()], dtype=np.int64)
