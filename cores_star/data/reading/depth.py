"""Images of more than 8 bits: which values are black and white. One range serves a whole set."""

import math
from collections.abc import Iterable

import numpy as np
from PIL import Image

from cores_star.common.errors import CoresStarError

RANGE_SAMPLE = 500

PixelRange = tuple[float, float] | None
"""None: guessed for each image, as in runs of format version 1."""


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _values(image: Image.Image) -> np.ndarray:
    return np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)


def extremes(image: Image.Image) -> tuple[float, float]:
    values = _values(image)
    return float(values.min()), float(values.max())


def fitting_range(found: Iterable[tuple[float, float]]) -> PixelRange:
    """The fewest bits that hold the extremes, so that a few more images do not change it. A slight overshoot is cut."""
    if not (found := list(found)):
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


def to_8_bits(image: Image.Image, pixel_range: PixelRange) -> Image.Image:
    values = _values(image)
    guess = 65535 if image.mode.startswith("I;16") else next((top for top in (1, 255) if values.max() <= top), 65535)
    low, high = pixel_range or (0, guess)
    return Image.fromarray(((values - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8))
