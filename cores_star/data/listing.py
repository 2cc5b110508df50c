"""Which files are the images and what their labels are, before any is opened."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import MOST_IMAGES

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


@dataclass(frozen=True)
class Listing:
    folder: Path
    ids: list[str]
    """Paths from `folder`, as the user wrote them."""
    labels: list[str]
    """Empty for an unlabelled image."""


def list_images(folder: Path) -> list[str]:
    ids = []
    for path in _walk(folder, frozenset()):
        ids.append(path.relative_to(folder).as_posix())
        if len(ids) > MOST_IMAGES:
            raise CoresStarError(f"{folder} holds more than the limit of {MOST_IMAGES:,} images. Use a part of them.")
    if not ids:
        raise CoresStarError(f"{folder} holds no images. Expected JPEG, PNG, WebP, BMP or TIFF files.")
    return sorted(ids)


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # a link that leads back up
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(Path(entry.path), ancestors | {real})
            elif entry.name.lower().endswith(IMAGE_SUFFIXES):
                yield Path(entry.path)


def locate(folder: Path, written: str) -> Path:
    """The file that a written path means, allowing for Windows' slashes and macOS' decomposed accents."""
    slashed = written.replace("\\", "/")
    for spelling in (written, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)):
        if os.path.exists(folder / spelling):  # noqa: PTH110 (Path.exists raises on overlong names)
            return folder / spelling
    return folder / slashed


def tidy_label(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a folder's name need not be valid UTF-8
    label = unicodedata.normalize("NFC", " ".join(text.split()))
    whole_number = re.fullmatch(r"(-?\d+)[.,]0{1,2}", label)
    return whole_number[1] if whole_number else label


def class_names_of(labels: Iterable[str], source: object) -> list[str]:
    names = set(labels) - {""}
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[name.casefold()].append(name)
    if clashes := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        raise CoresStarError(
            f"{source} has labels that differ only by case: {listed(clashes, separator='; ')}. Spell each one way."
        )
    return sorted(names, key=lambda name: (0, int(name), name) if re.fullmatch(r"-?\d{1,18}", name) else (1, 0, name))
