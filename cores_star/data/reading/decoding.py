"""One image file, in whatever mode and orientation, as square RGB pixels."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from cores_star.common.errors import CoresStarError, brief
from cores_star.common.threads import in_parallel
from cores_star.data.reading.containers import exists, open_image_file
from cores_star.data.reading.depth import PixelRange, extremes, fitting_range, is_deep, to_8_bits
from cores_star.data.reading.formats import readable_formats

MOST_PIXELS = 150_000_000
_ORIENTATION, _PHOTOMETRIC, _WHITE_IS_ZERO = 0x0112, 262, 0
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))
PADDING = 128
# Decoding takes up to 16 bytes a pixel, so images above this size take turns.
_LARGE_PIXELS, _ONE_LARGE_IMAGE = 20_000_000, threading.Lock()

Picture = tuple[np.ndarray, tuple[int, int]]
"""uint8 pixels, [3, height, width], and the width and height in the file."""


@contextmanager
def _opened(path: Path, side: int | None = None) -> Iterator[tuple[Image.Image, tuple[int, int]]]:
    """With its full size. A large JPEG is only decoded as finely as `side` needs."""
    # Given a name, Pillow would map some turned TIFFs into memory, and scramble them.
    with open_image_file(path) as stream, Image.open(stream, formats=readable_formats()) as file:
        size = file.size
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        if side:
            file.draft(None, (2 * side, 2 * side))
        with _ONE_LARGE_IMAGE if file.width * file.height > _LARGE_PIXELS else nullcontext():
            yield file, size


def thumbnail(path: Path, side: int, pixel_range: PixelRange = None) -> Image.Image:
    with _opened(path, side // 2) as (file, _):
        image = as_shown(file, pixel_range)
        image.thumbnail((side, side))
        return image


def as_shown(image: Image.Image, pixel_range: PixelRange) -> Image.Image:
    """The picture as a viewer shows it, in RGB."""
    image.load()
    turn = None
    with suppress(Exception):  # damaged metadata does not spoil the picture
        turn = _TURNS.get(image.getexif()[_ORIENTATION])
    if is_deep(image):
        negative = pixel_range and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        image = ImageOps.invert(to_8_bits(image, pixel_range)) if negative else to_8_bits(image, pixel_range)
    if image.has_transparency_data:
        strokes = image.convert("RGBA")
        for ground in ("white", "black") if strokes.getchannel("A").getbbox() else ("white",):
            image = Image.alpha_composite(Image.new("RGBA", image.size, ground), strokes)
            if ImageOps.invert(image.convert("L")).getbbox():  # else they were white strokes
                break
    return (image if turn is None else image.transpose(turn)).convert("RGB")


def range_of_files(paths: Sequence[Path], threads: int | None) -> PixelRange:
    def measure(path: Path) -> tuple[float, float] | None:
        try:
            with _opened(path) as (file, _):
                return extremes(file) if is_deep(file) else None
        except (MemoryError, CoresStarError):
            raise
        except Exception:  # decoding reports what cannot be read
            return None

    return fitting_range(filter(None, in_parallel(measure, paths, threads)))


def decode(path: Path, height: int, width: int, fit: str = "stretch", pixel_range: PixelRange = None) -> Picture | str:
    """The picture, or the reason why there is none. Nothing is cropped away."""
    if not exists(path):
        return "missing"
    try:
        with _opened(path, max(height, width)) as (file, size):
            image = as_shown(file, pixel_range)
            if fit == "pad":
                image = _padded(image, width, height)
            image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    except (MemoryError, CoresStarError):  # no fault of the image's
        raise
    except Image.DecompressionBombError:
        return f"larger than the limit of {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        heic = path.suffix.lower() in (".heic", ".heif") and not find_spec("pillow_heif")
        return "HEIC needs a plugin: pip install pillow-heif" if heic else "not an image that Pillow can read"
    except Exception as error:
        return brief(error)
    return np.asarray(image).transpose(2, 0, 1), size


def _padded(image: Image.Image, width: int, height: int) -> Image.Image:
    if min(image.size) * min(width, height) < max(image.size):  # a sliver would round to no pixel at all
        image = image.resize((width, 1) if image.width > image.height else (1, height))
    return ImageOps.pad(image, (width, height), Image.Resampling.BICUBIC, color=(PADDING,) * 3)
