"""A cache of equal rows by key, which only grows, and which any number of processes fill together.

It is a folder of segments, each written whole: its rows, then a table of their keys, checksums and notes. A kill loses
one segment at most.
"""

import hashlib
import math
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from cores_star.common.console import progress, warn
from cores_star.common.errors import CoresStarError
from cores_star.common.files import atomic_write, make_room
from cores_star.store.stacks import DiskStack, Stack, chunks

KEY_BYTES = 16
_TABLE = np.dtype([("key", f"S{KEY_BYTES}"), ("checksum", "<u4"), ("note", "<u4", 2)])
_PLACE = np.dtype([("segment", "<i4"), ("row", "<i4"), ("checksum", "<u4"), ("note", "<u4", 2)])
_MOST_SEGMENT_ROWS, _MOST_SEGMENT_BYTES = 512, 2**27

Made = tuple[np.ndarray, tuple[int, int]] | None
"""A row with two numbers to note beside it, or None if there can be no row."""


def as_keys(digests: Iterable[bytes]) -> np.ndarray:
    return np.fromiter((digest[:KEY_BYTES] for digest in digests), _TABLE["key"])


def content_keys(stack: Stack) -> np.ndarray:
    parts = list(chunks(stack))
    rows = (row for part in progress(parts, "Comparing images", len(parts), "part") for row in stack[part])
    return as_keys(hashlib.sha256(row.tobytes()).digest() for row in rows)


def _name(keys: np.ndarray) -> str:
    return hashlib.sha256(keys.tobytes()).hexdigest()[:16]


@dataclass(frozen=True)
class RowCache:
    folder: Path
    row_shape: tuple[int, ...]
    dtype: np.dtype
    content: str
    """What the rows are, for messages."""

    @property
    def _size(self) -> int:
        return math.prod(self.row_shape) * self.dtype.itemsize

    def fetch(self, keys: np.ndarray, make: Callable[[np.ndarray], Iterable[Made]], label: str) -> DiskStack:
        """A row for each key. `make` is given the positions of some that are missing. See `has_row`."""
        found = self._find(keys)
        missing = ~has_row(found)
        missing[np.setdiff1d(np.arange(len(keys)), np.unique(keys, return_index=True)[1])] = False
        if not (count := int(missing.sum())):
            return found
        make_room(self.folder / "locks", count * self._size, self.content)
        deque(progress(self._fill(keys, missing, make), label, count, "image"), 0)
        return self._find(keys)

    def prune(self, outdated: Callable[[np.ndarray], np.ndarray]) -> None:
        """Delete the segments that hold nothing but outdated keys."""
        for path, table in self._tables("*"):
            if outdated(table["key"]).all():
                path.unlink(missing_ok=True)

    def _tables(self, pattern: str) -> Iterator[tuple[Path, np.ndarray]]:
        for path in sorted(self.folder.glob(f"{pattern}.rows")):
            with path.open("rb") as file:
                count = os.fstat(file.fileno()).st_size // (self._size + _TABLE.itemsize)
                file.seek(count * self._size)
                table = np.frombuffer(file.read(count * _TABLE.itemsize), _TABLE)
            if path.stem.endswith(_name(table)):
                yield path, table
            else:
                warn(f"{path} is damaged. Its {self.content} will be made again.")
                path.unlink(missing_ok=True)

    def _find(self, keys: np.ndarray) -> DiskStack:
        wanted, positions = np.unique(keys, return_inverse=True)
        places, paths = np.zeros(len(wanted), _PLACE), list[Path]()
        places["segment"] = -1
        for path, table in self._tables("*") if len(keys) else ():
            at = wanted.searchsorted(table["key"]).clip(max=len(wanted) - 1)
            (rows,) = (wanted[at] == table["key"]).nonzero()
            for name, values in zip(
                _PLACE.names or (), (len(paths), rows, table["checksum"][rows], table["note"][rows]), strict=True
            ):
                places[name][at[rows]] = values
            paths.append(path)
        return DiskStack(self.row_shape, self.dtype, places[positions], partial(self._read, paths))

    def _fill(
        self, keys: np.ndarray, missing: np.ndarray, make: Callable[[np.ndarray], Iterable[Made]]
    ) -> Iterator[None]:
        """Yields once a row. Blocks that another process has locked are put off, and then mostly found done."""
        step = max(min(_MOST_SEGMENT_ROWS, _MOST_SEGMENT_BYTES // self._size), 1)
        blocks = deque((start, False) for start in range(0, len(keys), step) if missing[start : start + step].any())
        while blocks:
            start, wait = blocks.popleft()
            block, rows = _name(keys[start : start + step]), start + missing[start : start + step].nonzero()[0]
            try:
                held = FileLock(self.folder / "locks" / block[:2]).acquire(blocking=wait)
            except Timeout:
                blocks.append((start, True))
                continue
            with held:
                for _, table in self._tables(f"{block}-*"):
                    done = np.isin(keys[rows], table["key"])
                    rows = rows[~done]
                    yield from [None] * int(done.sum())
                made = []
                for key, result in zip(keys[rows], make(rows) if len(rows) else (), strict=True):
                    made += [(key, result[0].tobytes(), result[1])] if result else []
                    yield
                self._write(block, made)

    def _write(self, block: str, made: list[tuple[bytes, bytes, tuple[int, int]]]) -> None:
        if made:
            table = np.array([(key, zlib.crc32(row), note) for key, row, note in made], _TABLE)
            with atomic_write(self.folder / f"{block}-{_name(table)}.rows") as file:
                file.writelines([*(row for _, row, _ in made), table.tobytes()])

    def _read(self, paths: list[Path], places: np.ndarray, values: np.ndarray) -> None:
        order = np.lexsort((places["row"], places["segment"]))
        groups = np.split(order, np.diff(places["segment"][order]).nonzero()[0] + 1) if len(order) else ()
        rows, checksums, size = places["row"].tolist(), places["checksum"].tolist(), self._size
        for group in groups:
            path, sound = paths[places["segment"][group[0]]], True
            try:
                with path.open("rb", buffering=0) as file:
                    for position in group.tolist():
                        file.seek(rows[position] * size)
                        file.readinto(values[position])
                        sound &= zlib.crc32(values[position]) == checksums[position]
            except FileNotFoundError:
                sound = False
            if not sound:
                path.unlink(missing_ok=True)
                raise CoresStarError(
                    f"The cache file {path} was damaged or deleted. Run again, with --resume if the run had started, "
                    f"and its {self.content} will be made anew."
                )


def has_row(stack: DiskStack) -> np.ndarray:
    return stack.places["segment"] >= 0


def notes_of(stack: DiskStack) -> np.ndarray:
    return stack.places["note"]
