"""Opening an image file within limits, and saying why one cannot be read."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from cores_star.common.errors import CoresStarError, brief
from cores_star.data.reading.containers import exists, open_image_file
from cores_star.data.reading.formats import readable_formats
from cores_star.data.reading.picture import Reading, as_shown, network_input

MOST_PIXELS = 150_000_000
# Decoding takes up to 16 bytes a pixel, so images above this size take turns.
_LARGE_PIXELS, _ONE_LARGE_IMAGE = 20_000_000, threading.Lock()

Picture = tuple[np.ndarray, tuple[int, int]]
"""uint8 pixels, [channels, height, width], and the width and height in the file."""


@contextmanager
def opened(path: Path, side: int | None = None) -> Iterator[Image.Image]:
    """`side` is the most that is needed of it."""
    # Given a name, Pillow would map some turned TIFFs into memory, and scramble them.
    with open_image_file(path) as stream, Image.open(stream, formats=readable_formats()) as file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        file.info["size"] = file.size
        if side:
            file.draft(None, (2 * side, 2 * side))
        with _ONE_LARGE_IMAGE if file.width * file.height > _LARGE_PIXELS else nullcontext():
            yield file


def shown(path: Path, reading: Reading, side: int | None = None) -> Image.Image:
    """At full size, or at most `side` pixels wide and high."""
    with opened(path, side and side // 2) as file:
        image = as_shown(file, reading)
    image.thumbnail((side, side) if side else image.size)
    return image


def decode(path: Path, shape: tuple[int, int, int], fit: str, reading: Reading) -> Picture | str:
    """The picture, or the reason why there is none."""
    if not exists(path):
        return "missing"
    try:
        with opened(path, max(shape[1:])) as file:
            size = file.info["size"]
            return network_input(file, shape, fit, reading), size
    except (MemoryError, CoresStarError):  # no fault of the image's
        raise
    except Image.DecompressionBombError:
        return f"larger than the limit of {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        heic = path.suffix.lower() in (".heic", ".heif") and not find_spec("pillow_heif")
        return "HEIC needs a plugin: pip install pillow-heif" if heic else "not an image that Pillow can read"
    except Exception as error:
        return brief(error)
