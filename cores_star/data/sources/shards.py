"""What the layouts of shards have in common: finding the files, and sorting them into parts by their names."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from cores_star.common.console import progress
from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.listing import Listing, subfolders
from cores_star.data.parts import part_within, with_parts
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.sources.table_parts import in_parts

Members = Callable[[Path], Iterable[tuple[str, str, str]]]
"""The images in one file, each as its name there, its label, and its cell in a column of parts or nothing."""
_DEPTH = 3
_TABLES = (".csv", ".tsv", ".xlsx", ".jsonl")


def find_shards(path: Path, suffix: str) -> list[Path]:
    """`path` itself, or the files at most two folders below it. None if loose images with labels lie there."""
    if not path.is_dir():
        return [path] if path.is_file() and path.name.lower().endswith(suffix) else []
    return _survey(path, suffix)[0]


def _survey(path: Path, suffix: str) -> tuple[list[Path], list[Path]]:
    """The shards, and some loose images. Those have labels if they lie in several folders, or with a table."""
    shards, loose, has_table, folders = [], dict[Path, Path](), False, [path]
    for depth in range(_DEPTH + 1):
        for file in (file for folder in folders for file in folder.iterdir() if not file.name.startswith(".")):
            name = file.name.lower()
            has_table |= name.endswith(_TABLES)
            if has_image_suffix(name):
                loose.setdefault(file.parent, file)
            if len(loose.keys() - {path}) > 1 or (loose and has_table):
                return [], []
            if depth < _DEPTH and name.endswith(suffix) and file.is_file():
                shards.append(file)
        folders = [inner for folder in folders for inner in subfolders(folder)]
    return sorted(shards), list(loose.values())


def list_shards(path: Path, files: list[Path], kind: str, members: Members, part_column: str | None) -> Listing:
    """A word such as train or test in a file's path names its part. Beside a held-out part, the unnamed is train."""
    folder = path if path.is_dir() else path.parent
    entries: dict[str | None, list[tuple[str, str]]] = defaultdict(list)
    cells: dict[str, str] = {}
    first_like: dict[tuple[str, int], Path] = {}
    for file in progress(files, "Listing shards", len(files), "file"):
        name = file.relative_to(folder).as_posix()
        with reading(file, kind, "Download or write it again."):
            rows = tuple(members(file))
        earlier = first_like.setdefault((f"{part_within(name)}/{file.name}", hash(rows)), file)
        if earlier != file:
            raise CoresStarError(
                f"{earlier} and {file} hold the same images, perhaps at two sizes. Choose one version, such as with "
                f"--data.root {earlier.parent}."
            )
        entries[part_within(name)] += [(f"{name}/{member}", label) for member, label, _ in rows]
        cells |= {f"{name}/{member}": part for member, _, part in rows if part}

    def listing_of(rows: list[tuple[str, str]]) -> Listing:
        return Listing(folder, [image for image, _ in rows], [label for _, label in rows])

    unnamed = "the rest" if "train" in entries else "train"
    parts = {part or unnamed: listing_of(rows) for part, rows in entries.items()}
    if "train" in parts and len(parts) > 1:
        listing = with_parts(parts)
    else:
        listing = listing_of([row for rows in entries.values() for row in rows])
    if cells and part_column != "":
        whole = replace(listing, held_out=None)
        own = in_parts(
            path, whole, [cells.get(image, "") for image in listing.ids], part_column or "split", chosen=False
        )
        listing = replace(own, held_out=listing.held_out or own.held_out)
    loose = _survey(path, files[0].suffix)[1] if path.is_dir() else []
    return listing.noting(*[f"Images outside the shards are not used, such as {listed(loose)}."] * bool(loose))
