"""Writing files so that a crash leaves the old one or the new one, never a part."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cores_star.common.errors import CoresStarError

PARTIAL_SUFFIX = ".partial"
_RENAME_PAUSES = (0.1, 0.3, 1, 3)


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            _rename(partial, path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise CoresStarError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact. "
            "Check the free space and the permissions there."
        ) from error


def _rename(source: Path, target: Path) -> None:
    # Windows refuses for as long as a virus scanner or a reader has either file open.
    for pause in _RENAME_PAUSES:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def cache_folder(name: str) -> Path:
    if chosen := os.environ.get("CORES_STAR_CACHE"):
        return Path(chosen) / name
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cores-star" / name


def make_room(folder: Path, size: int, content: str) -> None:
    """Make a folder of the cache, and refuse if `size` more bytes would not fit."""
    remedy = "Set CORES_STAR_CACHE to another folder"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CoresStarError(f"Cannot write the cache {folder}: {error.strerror}. {remedy}.") from error
    if size > (free := shutil.disk_usage(folder).free):
        raise CoresStarError(
            f"The {content} need {size / 1e9:.1f} GB, but {folder} has {free / 1e9:.1f} GB free. "
            f"{remedy}, or lower --data.image_size or --data.limit."
        )
