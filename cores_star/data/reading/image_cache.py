"""Decoded images in a memory-mapped file. A file is decoded again only when its size or times change."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from cores_star.common.console import progress
from cores_star.common.errors import CoresStarError
from cores_star.common.files import atomic_write, cache_folder, write_bytes
from cores_star.data.reading.decoding import decode, in_parallel
from cores_star.data.reading.depth import PixelRange

FORMAT_VERSION = 1
# A folder's training, validation and test images, and one earlier state of them.
_KEPT_PER_FOLDER = 4


@dataclass(frozen=True)
class Decoded:
    images: np.ndarray
    """The readable ones, in order."""
    problems: dict[int, str]
    """Why each of the others is not, by position."""


def decode_cached(paths: list[Path], side: int, fit: str, pixel_range: PixelRange = None) -> Decoded:
    # By the images' own folder, so that a corrected table finds them wherever it was saved.
    paths = [Path(os.path.realpath(path)) if ".." in path.parts else path.absolute() for path in paths]
    folder = os.path.commonpath([path for path in paths if path.anchor == paths[0].anchor] or [Path()])
    home = cache_folder(f"images-v{FORMAT_VERSION}") / _hashed(f"{folder} {side} {fit} {pixel_range}")
    home.mkdir(parents=True, exist_ok=True)
    stamps = [_stamp(path) for path in paths]
    index = home / f"{_hashed(' '.join(stamps))}.json"
    with FileLock(home / ".lock"):
        if (stored := _read(index, side)) is None:
            _build(index, paths, stamps, side, fit, pixel_range)
            if (stored := _read(index, side)) is None:
                raise CoresStarError(f"Cannot read back {index}. Set CORES_STAR_CACHE to another folder.")
        index.touch()
        for stale in _newest_first(home)[_KEPT_PER_FOLDER:]:
            stale.unlink()
            stale.with_suffix(".pixels").unlink(missing_ok=True)
    return stored[0]


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:24]


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return "missing"
    return _hashed(f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}")


def _newest_first(home: Path) -> list[Path]:
    return sorted(home.glob("*.json"), key=lambda index: -index.stat().st_mtime_ns)


def _read(index: Path, side: int) -> tuple[Decoded, list[str]] | None:
    """The images and their files' stamps, or None if the entry is absent or damaged."""
    try:
        content = json.loads(index.read_bytes())
        shape = (len(content["stamps"]), 3, side, side)
        images = (
            np.memmap(index.with_suffix(".pixels"), np.uint8, "r", shape=shape)
            if shape[0]
            else np.zeros(shape, np.uint8)
        )
        return Decoded(images, {int(row): reason for row, reason in content["problems"].items()}), content["stamps"]
    except (OSError, ValueError, KeyError):
        return None


def _build(
    index: Path, paths: list[Path], stamps: list[str], side: int, fit: str, pixel_range: PixelRange = None
) -> None:
    needed, free = len(paths) * 3 * side**2, shutil.disk_usage(index.parent).free
    if needed > free:
        raise CoresStarError(
            f"The decoded images need {needed / 1e9:.1f} GB, but {index.parent} has {free / 1e9:.1f} GB free. "
            "Set CORES_STAR_CACHE to a larger disk, or lower --data.image_size or --data.limit."
        )
    known: dict[str, tuple[np.ndarray, int]] = {}
    for earlier in _newest_first(index.parent):
        if stored := _read(earlier, side):
            known |= {stamp: (stored[0].images, row) for row, stamp in enumerate(stored[1])}

    def pixels_of(position: int) -> np.ndarray | str:
        if stamps[position] in known:
            images, row = known[stamps[position]]
            return images[row]
        return "missing" if stamps[position] == "missing" else decode(paths[position], side, side, fit, pixel_range)

    readable, problems = [], {}
    with atomic_write(index.with_suffix(".pixels")) as file:
        results = progress(in_parallel(pixels_of, range(len(paths))), "Reading images", len(paths), "image")
        for position, result in enumerate(results):
            if isinstance(result, str):
                problems[position] = result
            else:
                file.write(result.tobytes())
                readable.append(stamps[position])
    write_bytes(index, json.dumps({"stamps": readable, "problems": problems}).encode())
