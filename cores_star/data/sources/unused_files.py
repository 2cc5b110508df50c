"""Files under a folder that are about its images, and that the listing has not read. They may hold the real labels."""

import re
from pathlib import Path, PurePosixPath

from cores_star.common.errors import CoresStarError
from cores_star.data.listing import Listing, other_files
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES

NO_LABELS = re.compile(r"submission|prediction|md5|sha\d+|checksum|thumbs|licen[cs]e|credits", re.IGNORECASE)
_TEXT_SUFFIXES = (*TABLE_SUFFIXES, ".cls", ".yaml", ".yml")
_WORD = re.compile(r"[\w.-]+")
_ENOUGH_NAMED = 20  # or half of a smaller set; a README mentions a few
_SHORTEST_STEM = 5  # shorter ones, such as 17, turn up in any file
_MOST_FILES, _MOST_BYTES = 200, 2**22


def refuse_unused_files(root: Path, listing: Listing, given: list[Path]) -> None:
    """Those that are `given` by another flag are used."""
    used = {path.absolute() for path in (*listing.read, *given)}
    others = [path for path in other_files(root) if path.absolute() not in used and not NO_LABELS.search(path.name)]
    if not others:
        return
    parts = [part for part in (listing, listing.held_out) if part]
    names = [PurePosixPath(image.replace("\\", "/").casefold()) for part in parts for image in part.ids]
    enough, stems = min(_ENOUGH_NAMED, len(names) / 2), {name.stem for name in names}
    sidecars = [path for path in others if path.suffix.lower() in _TEXT_SUFFIXES and path.stem.casefold() in stems]
    if len(sidecars) >= enough:
        raise _unused(f"{len(sidecars):,} files, such as {sidecars[0]}, go with one image each", listing, "a table")
    spellings = [*(name.name for name in names), *(stem for stem in stems if len(stem) >= _SHORTEST_STEM)]
    words = {found[-1] for spelling in spellings if (found := _WORD.findall(spelling))}
    for path in sorted(others, key=lambda path: (path.suffix.lower() not in _TEXT_SUFFIXES, path))[:_MOST_FILES]:
        if not _is_of_a_run(path) and len(words & _words_in(path)) >= enough:
            table = str(path) if path.suffix.lower() in TABLE_SUFFIXES else "a table"
            raise _unused(f"{path} names these images", listing, table)


def _is_of_a_run(path: Path) -> bool:
    return any((folder / "config.json").exists() and (folder / "tensorboard").is_dir() for folder in path.parents[:2])


def _words_in(path: Path) -> set[str]:
    """Of any kind of file. Without its zero bytes, UTF-16 shows its names too."""
    with path.open("rb") as file:
        return set(_WORD.findall(file.read(_MOST_BYTES).replace(b"\0", b"").decode(errors="replace").casefold()))


def _unused(finding: str, listing: Listing, table: str) -> CoresStarError:
    going_on = f"give {listing.table} as --data.root" if listing.table else "add --data.class_level 1"
    return CoresStarError(
        f"{finding}, and may hold their labels or parts, which would not be used. To use them, give {table} as "
        "--data.root, with a column of paths, one of labels and, for parts, one named split. To go by "
        f"{'the table that was found' if listing.table else 'the folders'} alone, {going_on}."
    )
