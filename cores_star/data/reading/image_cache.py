"""Decoded images on disk. A file is decoded again only when its size or times change; a failure is never kept."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cores_star.common.console import progress
from cores_star.common.files import cache_folder
from cores_star.common.threads import in_parallel
from cores_star.data.listing import locate
from cores_star.data.reading.containers import holder
from cores_star.data.reading.decoding import decode
from cores_star.data.reading.picture import Reading
from cores_star.store.row_cache import KEY_BYTES, Made, RowCache, as_keys, has_row, notes_of
from cores_star.store.stacks import Stack, subset

_HALF = KEY_BYTES // 2


@dataclass(frozen=True)
class Decoded:
    images: Stack
    """The readable ones, in order."""
    sizes: np.ndarray
    """Their files' width and height."""
    problems: dict[int, str]
    """Why each of the others is not, by position."""


def decode_cached(
    folder: Path, ids: Sequence[str], side: int, fit: str, reading: Reading, threads: int | None = None
) -> Decoded:
    home = cache_folder("images-v3") / "-".join(map(str, (side, fit, *(reading.pixel_range or ()), *reading[1:])))
    cache = RowCache(home, (3, side, side), np.dtype(np.uint8), "decoded images")
    folder = folder.absolute()
    keys = as_keys(_key(locate(folder, image)) for image in progress(ids, "Finding images", len(ids), "image"))
    reasons: dict[bytes, str] = {}

    def make(rows: np.ndarray) -> Iterator[Made]:
        decoded = in_parallel(
            lambda row: decode(locate(folder, ids[row]), (3, side, side), fit, reading), rows, threads
        )
        for row, result in zip(rows, decoded, strict=True):
            if isinstance(result, str):
                reasons[keys[row]] = result
            yield None if isinstance(result, str) else result

    _drop_earlier_states(cache, keys)
    found = cache.fetch(keys, make, "Reading images")
    readable = has_row(found)
    problems = {row: reasons.get(keys[row], "changed while it was read") for row in (~readable).nonzero()[0].tolist()}
    return Decoded(subset(found, readable), notes_of(found)[readable], problems)


def _key(path: Path) -> bytes:
    """Half for the file's place, and half for its state."""
    path = Path(os.path.realpath(path)) if ".." in path.parts else path
    try:
        status = holder(path).stat()
        state = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    except (OSError, ValueError):
        state = "missing"
    halves = (hashlib.sha256(text.encode(errors="backslashreplace")) for text in (str(path), f"{path} {state}"))
    return b"".join(half.digest()[:_HALF] for half in halves)


def _drop_earlier_states(cache: RowCache, keys: np.ndarray) -> None:
    wanted = np.sort(keys)
    places = wanted.astype(f"S{_HALF}")

    def outdated(stored: np.ndarray) -> np.ndarray:
        at = places.searchsorted(stored.astype(places.dtype)).clip(max=len(places) - 1)
        return (places[at] == stored.astype(places.dtype)) & (wanted[at] != stored)

    if len(keys):
        cache.prune(outdated)
