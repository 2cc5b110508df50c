"""One image file, in whatever mode and orientation, as square RGB pixels."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

import numpy as np
from joblib import cpu_count
from PIL import Image, ImageOps, UnidentifiedImageError

from cores_star.common.errors import brief
from cores_star.data.reading.depth import PixelRange, extremes, fitting_range, is_deep, to_8_bits
from cores_star.data.reading.formats import readable_formats

MOST_PIXELS = 150_000_000
_ORIENTATION, _PHOTOMETRIC, _WHITE_IS_ZERO = 0x0112, 262, 0
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))
_RANGE_SAMPLE = 500
_PADDING = (128, 128, 128)
_IN_FLIGHT = 256
_MOST_THREADS = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a name, Pillow would map some turned TIFFs into memory, and scramble them.
    with path.open("rb") as stream, Image.open(stream, formats=readable_formats()) as file:
        if file.width * file.height > MOST_PIXELS:
            raise Image.DecompressionBombError
        yield file


def open_upright(path: Path, side: int, pixel_range: PixelRange = None) -> Image.Image:
    """A large JPEG is only decoded as finely as `side` needs."""
    with _opened(path) as file:
        file.draft(None, (2 * side, 2 * side))
        return as_shown(file, pixel_range)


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


def range_of_files(paths: Sequence[Path]) -> PixelRange:
    def measure(path: Path) -> tuple[float, float] | None:
        with suppress(Exception), _opened(path) as file:  # decoding reports what cannot be read
            return extremes(file) if is_deep(file) else None
        return None

    candidates = [path for path in paths if path.suffix.lower() not in (".jpg", ".jpeg")]
    return fitting_range(filter(None, in_parallel(measure, candidates[:: 1 + len(candidates) // _RANGE_SAMPLE])))


def decode(
    path: Path, height: int, width: int, fit: str = "stretch", pixel_range: PixelRange = None
) -> np.ndarray | str:
    """uint8 pixels, [3, height, width], or the reason why there are none. Nothing is cropped away."""
    if not path.is_file():
        return "missing"
    try:
        image = open_upright(path, max(height, width), pixel_range)
        if fit == "pad":
            image = _padded(image, width, height)
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    except Image.DecompressionBombError:
        return f"larger than the limit of {MOST_PIXELS:,} pixels"
    except UnidentifiedImageError:
        heic = path.suffix.lower() in (".heic", ".heif") and not find_spec("pillow_heif")
        return "HEIC needs a plugin: pip install pillow-heif" if heic else "not an image that Pillow can read"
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
