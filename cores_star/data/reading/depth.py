"""Images of more than 8 bits: which values are black and white. One range serves a whole set."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from cores_star.common.errors import CoresStarError
from cores_star.data.reading.picture import deep_values

RANGE_SAMPLE = 500

PixelRange = tuple[float, float] | None
"""None: guessed for each image, as in runs of format version 1."""


def extremes(image: Image.Image) -> tuple[float, float] | None:
    """None for an image of 8 bits, or one without data."""
    values = deep_values(image)
    return None if values is None or np.isnan(values).all() else (float(np.nanmin(values)), float(np.nanmax(values)))


def fitting_range(measured: Iterable[tuple[float, float] | None]) -> PixelRange:
    """The fewest bits that hold the extremes, so that a few more images do not change it. A slight overshoot is cut."""
    if not (found := list(filter(None, measured))):
        return None
    low, high = min(low for low, _ in found), max(high for _, high in found)

    def rounded(value: float) -> float:
        return 2.0 ** math.ceil(math.log2(max(value, 1e-30) / 1.1))

    top = rounded(high)
    return -rounded(-low) if -low > 0.1 * top else 0.0, top - (top >= 256)


def parse_range(text: str) -> PixelRange:
    if text == "per-image":
        return None
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = 0
    if not -math.inf < low < high < math.inf:
        raise CoresStarError(f"--data.pixel_range takes LOW:HIGH, such as 0:4095, or per-image; not {text!r}.")
    return low, high
