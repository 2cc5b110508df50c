"""From an opened image file to the pixels that a network is given. Training, prediction and model cards share it.

A card holds a copy of this file, so it needs NumPy and Pillow alone.
"""

import io
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

PADDING = 128
_ORIENTATION, _PHOTOMETRIC, _WHITE_IS_ZERO, _PAGE_KIND, _NO_DATA = 0x0112, 262, 0, 254, 42113
_TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


class Reading(NamedTuple):
    """How a set's files are read."""

    pixel_range: tuple[float, float] | None = None
    """Black and white, in files of more than 8 bits. None: guessed for each."""
    pages: str | None = "first"
    """Of a TIFF file: first, channels, or None to refuse several."""
    alpha: str = "transparency"


def network_input(file: Image.Image, shape: tuple[int, int, int], fit: str, reading: Reading) -> np.ndarray:
    """uint8, of `shape`: channels, height and width. Nothing is cropped away."""
    channels, height, width = shape
    file.draft(None, (2 * max(height, width),) * 2)  # a large JPEG is decoded only as finely as needed
    image = as_shown(file, reading)
    if fit == "pad":
        if min(image.size) * min(width, height) < max(image.size):  # a sliver would round to no pixel at all
            image = image.resize((width, 1) if image.width > image.height else (1, height))
        image = ImageOps.pad(image, (width, height), Image.Resampling.BICUBIC, color=(PADDING,) * 3)
    image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.atleast_3d(np.asarray(image.convert("L") if channels == 1 else image)).transpose(2, 0, 1)


def as_shown(file: Image.Image, reading: Reading) -> Image.Image:
    """The picture as a viewer shows it, in RGB."""
    pages = pages_of(file)[: 1 if reading.pages == "first" else None]
    if len(pages) == 1:
        return _page_as_shown(file, reading)
    if reading.pages is None or len(pages) > 3:
        choices = "first" if len(pages) > 3 else "channels to use them all, or first"
        raise ValueError(f"has {len(pages)} pages; add --data.pages {choices}")
    planes = []
    for page in pages:
        file.seek(page)
        planes.append(_page_as_shown(file, reading).convert("L"))
    return Image.merge("RGB", [*planes, Image.new("L", planes[0].size)][:3])


def pages_of(file: Any) -> list[int]:
    """A TIFF file's, without its previews and masks."""
    pages = [0]
    if file.format == "TIFF" and file.is_animated:
        for page in range(1, file.n_frames):
            file.seek(page)
            pages += [page] * (not file.tag_v2.get(_PAGE_KIND, 0) & 0b101)
        file.seek(0)
    return pages


def _page_as_shown(image: Image.Image, reading: Reading) -> Image.Image:
    values, turn = deep_values(image), None
    image.load()
    with suppress(Exception):  # damaged metadata does not spoil the picture
        turn = _TURNS.get(image.getexif()[_ORIENTATION])
    if values is not None:
        image = _in_8_bits(image, values, reading.pixel_range)
    if image.has_transparency_data and reading.alpha == "transparency":
        strokes = image.convert("RGBA")
        for ground in ("white", "black") if strokes.getchannel("A").getbbox() else ("white",):
            image = Image.alpha_composite(Image.new("RGBA", image.size, ground), strokes)
            if ImageOps.invert(image.convert("L")).getbbox():  # else they were white strokes
                break
    return (image if turn is None else image.transpose(turn)).convert("RGB")


def deep_values(image: Any) -> np.ndarray | None:
    """Of an image of more than 8 bits, with NaN for no data. A colour image must not be loaded yet."""
    if image.mode.startswith(("I", "F")):
        values = np.array(image, dtype=np.float32)
    elif re.search(r"'RGB[AX]?;16[BLN]'", repr([tile.args for tile in getattr(image, "tile", ())])):
        # Pillow keeps the high bytes alone. Told the opposite byte order, it gives the low ones.
        image.fp.seek(0)
        low: Any = Image.open(io.BytesIO(image.fp.read()))
        low.seek(image.tell())
        low.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in low.tile]
        values = (np.float32(256) * np.asarray(image) + np.asarray(low))[..., :3]
    else:
        return None
    no_data = np.float32(getattr(image, "tag_v2", {}).get(_NO_DATA) or "nan")
    return np.where(np.isfinite(values) & (values != no_data), values, np.nan)


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, str):
        return arguments[:-1] + ("L" if arguments.endswith("B") else "B")
    return _other_byte_order(arguments[0]), *arguments[1:]


def _in_8_bits(image: Image.Image, values: np.ndarray, pixel_range: tuple[float, float] | None) -> Image.Image:
    highest = np.nanmax(values, initial=0) if image.mode in ("I", "F") else 65535
    low, high = pixel_range or (0, next((top for top in (1, 255) if highest <= top), 65535))
    scaled = ((np.nan_to_num(values) - low) * 255 / (high - low)).round().clip(0, 255).astype(np.uint8)
    is_negative = pixel_range and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    result = Image.fromarray(255 - scaled if is_negative else scaled)
    if image.mode == "RGBA":
        result.putalpha(image.getchannel("A"))
    return result
