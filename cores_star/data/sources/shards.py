"""What the layouts of shards have in common: finding the files, and sorting them into parts by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from cores_star.common.console import progress
from cores_star.common.errors import reading
from cores_star.data.listing import Listing, part_named, subfolders, with_parts
from cores_star.data.reading.formats import has_image_suffix

Members = Callable[[Path], Iterable[tuple[str, str]]]
"""The images in one file, each as its name there and its label."""


def find_shards(path: Path, suffix: str) -> list[Path]:
    """`path` itself, or the files at most two folders below it. None if loose images lie there: those are meant."""
    if not path.is_dir():
        return [path] if path.is_file() and path.name.lower().endswith(suffix) else []
    found, folders = [], [path]
    for depth in range(4):
        for file in (file for folder in folders for file in folder.iterdir() if not file.name.startswith(".")):
            if depth and has_image_suffix(file.name):
                return []
            if depth < 3 and file.name.lower().endswith(suffix) and file.is_file():
                found.append(file)
        folders = [inner for folder in folders for inner in subfolders(folder)]
    return sorted(found)


def list_shards(path: Path, files: list[Path], kind: str, members: Members) -> Listing:
    """A word such as train or test in a file's path names its part."""
    folder = path if path.is_dir() else path.parent
    entries: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    for file in progress(files, "Listing shards", len(files), "file"):
        name = file.relative_to(folder).as_posix()
        part = next(filter(None, map(part_named, re.split(r"[\W_\d]+", name))), None)
        with reading(file, kind, "Download or write it again."):
            entries[part] += [(f"{name}/{member}", label) for member, label in members(file)]

    def listing_of(rows: list[tuple[str, str]]) -> Listing:
        return Listing(folder, [image for image, _ in rows], [label for _, label in rows])

    if "train" not in entries or len(entries) == 1:
        return listing_of([row for rows in entries.values() for row in rows])
    return with_parts({part or "the rest": listing_of(rows) for part, rows in entries.items()})
