"""Pixels from Python objects. A Dataset is read an item at a time, and a large one is kept on disk."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from cores_star.common.console import progress
from cores_star.common.errors import CoresStarError
from cores_star.data.reading.depth import RANGE_SAMPLE, PixelRange, extremes, fitting_range
from cores_star.data.reading.picture import Reading, as_shown
from cores_star.store.stacks import Stack, stacked

_MOST_IN_MEMORY = 2**25


class _NotAllGreyError(Exception):
    pass


def read_pixels(images: Any, paired: bool, pixel_range: PixelRange) -> tuple[Stack, list[Any], PixelRange]:
    """With the labels, if the items are `paired` with them, and with the range of deep images unless it is given."""
    if isinstance(images, np.ndarray | torch.Tensor):
        return _pixels(_array(images)), [], pixel_range
    count, labels = len(images), list[Any]()

    def picture(row: int) -> Any:
        return images[row][0] if paired else images[row]

    first = picture(0)
    if isinstance(first, Image.Image) and pixel_range is None:
        sample = map(picture, range(0, count, 1 + count // RANGE_SAMPLE))
        pixel_range = fitting_range(extremes(one) for one in sample if isinstance(one, Image.Image))

    def rows(mode: str) -> Iterator[np.ndarray]:
        labels.clear()
        shape = None
        for row in progress(range(count), "Reading images", count, "image"):
            one = images[row]
            if paired:
                one, label = one[:2]
                labels.append(label.tolist() if hasattr(label, "tolist") else label)
            if mode == "L" and getattr(one, "mode", None) != "L":
                raise _NotAllGreyError
            values = _array(as_shown(one, Reading(pixel_range)).convert(mode) if isinstance(one, Image.Image) else one)
            if values.shape != (shape := shape or values.shape):
                raise CoresStarError(f"The images differ in shape: {shape}, {values.shape}. Resize them to one.")
            yield _pixels(values[None])

    try:
        return stacked(rows("L"), count, "images", _MOST_IN_MEMORY), labels, pixel_range
    except _NotAllGreyError:
        return stacked(rows("RGB"), count, "images", _MOST_IN_MEMORY), labels, pixel_range


def _array(values: Any) -> np.ndarray:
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
