"""Images or features, a row each, that need not fit in memory."""

import math
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cores_star.common.files import cache_folder, make_room

_CHUNK_BYTES = 2**24
MOST_IN_MEMORY = 2**29


@dataclass(frozen=True, eq=False)
class DiskStack:
    """Indexed like an array, on its first axis. Unlike a memory map, what it has read does not stay resident."""

    row_shape: tuple[int, ...]
    dtype: np.dtype
    places: np.ndarray
    """For each row, whatever `read` needs to find it."""
    read: Callable[[np.ndarray, np.ndarray], None]
    """Given some places, fills an array of bytes with their rows."""

    def __len__(self) -> int:
        return len(self.places)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, rows: Any) -> np.ndarray:
        places = self.places[rows]
        values = np.empty((places.size, math.prod(self.row_shape)), self.dtype)
        self.read(places.reshape(-1), values.view(np.uint8))
        return values.reshape(*places.shape, *self.row_shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:]


Stack = np.ndarray | DiskStack


def subset(stack: Stack, rows: np.ndarray) -> Stack:
    return replace(stack, places=stack.places[rows]) if isinstance(stack, DiskStack) else stack[rows]


def joined(first: Stack, second: Stack) -> DiskStack:
    def read(places: np.ndarray, values: np.ndarray) -> None:
        rows, early = values.view(first.dtype).reshape(len(places), *first.shape[1:]), places < len(first)
        rows[early], rows[~early] = first[places[early]], second[places[~early] - len(first)]

    return DiskStack(first.shape[1:], first.dtype, np.arange(len(first) + len(second)), read)


def chunks(stack: Stack, count: int | None = None) -> Iterator[slice]:
    """Slices of the first `count` rows, small enough to work on at once."""
    step = max(1, _CHUNK_BYTES // math.prod(stack.shape[1:]))
    return (slice(start, start + step) for start in range(0, len(stack) if count is None else count, step))


def stacked(parts: Iterable[np.ndarray], count: int, content: str, most: int = MOST_IN_MEMORY) -> Stack:
    """`count` rows, joined in memory if they take at most `most` bytes, and otherwise in a temporary file."""
    remaining = iter(parts)
    first = next(remaining)
    size = first[0].nbytes
    if count * size <= most:
        return np.concatenate([first, *remaining])
    make_room(cache_folder("temporary"), count * size, content)
    file, lock = tempfile.TemporaryFile(dir=cache_folder("temporary")), threading.Lock()  # noqa: SIM115
    file.write(first.tobytes())
    for part in remaining:
        file.write(part.tobytes())

    def read(places: np.ndarray, values: np.ndarray) -> None:
        with lock:
            for place, row in zip(places.tolist(), values, strict=True):
                file.seek(place * size)
                file.readinto(row)

    weakref.finalize(read, file.close)
    return DiskStack(first.shape[1:], first.dtype, np.arange(count), read)
