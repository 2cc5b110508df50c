"""One image file, in whatever mode and orientation, as square RGB pixels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps, UnidentifiedImageError

from cores_star.common.errors import brief

MOST_PIXELS = 150_000_000
# Formats such as EPS are left out because Pillow hands them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
_PADDING = (128, 128, 128)
_IN_FLIGHT = 256
_MOST_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def open_upright(path: Path, side: int) -> Image.Image:
    """The picture as a viewer shows it, in RGB. A large JPEG is only decoded as finely as `side` needs."""
    Image.init()
    with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        file.draft(None, (2 * side, 2 * side))
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, dtype=np.float32))
        white = (
            65535 if image.mode.startswith("I;16") else next((top for top in (1, 255) if values.max() <= top), 65535)
        )
        image = Image.fromarray((values * 255 / white).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode(path: Path, height: int, width: int, fit: str = "stretch") -> np.ndarray | str:
    """uint8 pixels, [3, height, width], or the reason why there are none. Nothing is cropped away."""
    if not path.is_file():
        return "missing"
    try:
        image = open_upright(path, max(height, width))
        if fit == "pad":
            image = _padded(image, width, height)
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    except Image.DecompressionBombError:
        return f"larger than the limit of {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        return "not a JPEG, PNG, WebP, BMP or TIFF image"
    except Exception as error:
        return brief(error)
    return np.asarray(image).transpose(2, 0, 1)


def _padded(image: Image.Image, width: int, height: int) -> Image.Image:
    if min(image.size) * min(width, height) < max(image.size):  # a sliver would round to no pixel at all
        image = image.resize((width, 1) if image.width > image.height else (1, height))
    return ImageOps.pad(image, (width, height), Image.Resampling.BICUBIC, color=_PADDING)


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Results in order, a bounded number at a time. Threads suffice because Pillow releases the GIL."""
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as pool:
        for start in range(0, len(items), _IN_FLIGHT):
            yield from pool.map(work, items[start : start + _IN_FLIGHT])
