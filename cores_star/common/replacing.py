"""Writing a command's result over an earlier one, without losing what a person has made of that."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from cores_star.common.console import warn
from cores_star.common.files import cache_folder


@contextmanager
def replacing(*paths: Path) -> Iterator[None]:
    """A file that is not as a command left it is first copied aside. The cache remembers what commands have left."""
    for path in paths:
        if path.is_file() and path.stat().st_size and not _receipt(path).exists():
            names = (path.with_name(f"{path.stem}.earlier-{number}{path.suffix}") for number in count(1))
            aside = next(name for name in names if not name.exists())
            shutil.copy2(path, aside)
            warn(f"{path} may hold your edits. It is kept as {aside}.")
    yield
    with suppress(OSError):  # without a receipt, the next run only keeps a copy too many
        cache_folder("written").mkdir(parents=True, exist_ok=True)
        for path in paths:
            _receipt(path).touch()


def _receipt(path: Path) -> Path:
    with path.open("rb") as file:
        return cache_folder("written") / hashlib.file_digest(file, "sha256").hexdigest()
