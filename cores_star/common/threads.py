"""How many threads a process may use, and running work on them."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from joblib import cpu_count

_IN_FLIGHT = 256


def is_launched() -> bool:
    return "ACCELERATE_MIXED_PRECISION" in os.environ or "TORCHELASTIC_RUN_ID" in os.environ


def default_threads() -> int:
    requested = os.environ.get("OMP_NUM_THREADS", "")
    # Both launchers set this to 1 unasked, which would leave all other cores idle.
    if requested.isdigit() and int(requested) > (1 if is_launched() else 0):
        return int(requested)
    return max(1, cpu_count(only_physical_cores=True) // int(os.environ.get("LOCAL_WORLD_SIZE") or 1))


def in_parallel[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None
) -> Iterator[Result]:
    """Results in order, a bounded number at a time. For work that releases the GIL, as Pillow's does."""
    remaining = iter(items)
    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(threads or default_threads()) as pool:
        while part := list(islice(remaining, _IN_FLIGHT)):
            yield from pool.map(work, part)
