"""Which files are images."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from PIL import Image, PngImagePlugin

# Pillow hands these to other programs, or only recognises them.
_LEFT_OUT = ("EPS", "WMF", "BUFR", "GRIB", "HDF5", "MPEG", "IPTC")


@cache
def readable_formats() -> list[str]:
    if find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors leave megabytes of XMP in sound files
    Image.init()
    return [name for name in Image.ID if name not in _LEFT_OUT]


@cache
def image_suffixes() -> tuple[str, ...]:
    """HEIC's are among them even without its plugin, so that such photos are missed aloud."""
    formats = readable_formats()
    known = [suffix for suffix, name in Image.registered_extensions().items() if name in formats]
    return tuple(dict.fromkeys([".jpg", ".png", ".jpeg", *known, ".heic", ".heif"]))


def has_image_suffix(name: str) -> bool:
    return name.strip().lower().endswith(image_suffixes())


def is_image(path: Path, content: IO[bytes] | None = None) -> bool:
    """By its suffix, or by its content if it has none. A serial number after a dot is no suffix."""
    if has_image_suffix(path.name) or path.suffix[1:].strip("0123456789"):
        return has_image_suffix(path.name)
    try:
        with Image.open(content or path, formats=readable_formats()):
            return True
    except Exception:
        return False
