"""Whether a folder's labels come from its subfolders, or from a table that lies in it."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.listing import Listing, image_paths, locate, subfolders
from cores_star.data.parts import part_within, with_parts
from cores_star.data.reading.containers import exists
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import NoColumnsError, read_table
from cores_star.data.sources.table_images import ANNOTATIONS
from cores_star.data.sources.unused_files import NO_LABELS
from cores_star.settings.config import DataConfig

_MOST_TABLES = 20  # more are a file for each image, such as captions
_PROBED = 200


def labelled_by_table(folder: Path, by_folders: Listing, settings: DataConfig) -> Listing:
    """`by_folders` is the other reading. Whichever is not taken is named in the notes."""
    tables = _tables(folder, settings)
    if not tables:
        return by_folders
    if settings.class_level is not None:
        return by_folders.noting(f"Tables not used: {listed([table.name for table in tables])}.")
    named = list(filter(_is_metadata, tables))
    training = named or [table for table in tables if part_within(table.name) in (None, "train")] or list(tables)
    told = bool(named or settings.label_column or settings.path_column or tables[training[0]].is_export)
    names_parts = len({part_within(table.name) for table in tables} - {None}) > 1 and not by_folders.held_out
    if not (told or names_parts) and all(_repeats_the_folders(tables[table], by_folders) for table in training):
        names = listed([table.name for table in tables])
        return replace(by_folders, read=frozenset(tables)).noting(
            f"The folders are the classes. To take labels from {names}, give it as --data.root."
        )
    table = _the_table(folder, training, by_folders, told)
    parts = {part_within(other.name) or "": tables[other] for other in tables if other != table}
    held = {name: part for name, part in parts.items() if name in ("test", "val")}
    listing = with_parts({"train": tables[table]} | held) if held and not tables[table].held_out else tables[table]
    listing = replace(listing, read=frozenset(tables))
    note = f"Labels come from {table.name}. To take the folders for classes instead, add --data.class_level 1."
    return listing.noting(note, *_not_in_the_table(folder, listing))


def _tables(folder: Path, settings: DataConfig) -> dict[Path, Listing]:
    """Those that label images which exist."""
    homes = [folder, *(inner for inner in subfolders(folder) if inner.name.casefold() == ANNOTATIONS)]
    files = sorted(path for home in homes for path in home.iterdir() if path.is_file())
    review = Path(settings.review or ".").resolve()
    paths = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES and path.resolve() != review]
    paths = [path for path in paths if not (path.name.startswith((".", "~$")) or NO_LABELS.search(path.name))]
    tables, errors = {}, dict[Path, CoresStarError]()
    for path in paths if len(paths) <= _MOST_TABLES else filter(_is_metadata, paths):
        try:
            listing = read_table(path, settings)
        except CoresStarError as error:
            if _names_images(path, settings):
                errors[path] = error
        else:
            if _has_images(listing):
                tables[path] = listing
    for path, fault in errors.items() if not tables and settings.class_level is None else ():
        if settings.label_column or not isinstance(fault, NoColumnsError):
            raise fault
        if part_within(path.name) != "test":  # a competition lists its unlabelled images so
            raise CoresStarError(
                f"{path} names these images, and may hold their labels. {fault} To take the folders for classes "
                "instead, add --data.class_level 1."
            )
    return tables


def _is_metadata(table: Path) -> bool:
    return table.stem.casefold() == "metadata"


def _has_images(listing: Listing) -> bool:
    return any(exists(locate(listing.folder, image)) for image in listing.ids[:: 1 + len(listing.ids) // _PROBED])


def _names_images(table: Path, settings: DataConfig) -> bool:
    try:
        return _has_images(read_table(table, replace(settings, label_column=None), labelled=False))
    except CoresStarError as error:
        return not isinstance(error, NoColumnsError) and table.suffix.lower() not in (".txt", ".json", ".xml")


def _repeats_the_folders(table: Listing, by_folders: Listing) -> bool:
    """Whether its labels stand for the folders' names, one to one, and it says nothing of parts or people."""
    if (
        table.holdout
        or table.ballots
        or table.groups
        or table.decisions
        or (table.held_out and not by_folders.held_out)
    ):
        return False
    folder_of = {
        by_folders.folder / image: label for image, label in zip(by_folders.ids, by_folders.labels, strict=True)
    }
    pairs = {
        (folder_of.get(locate(table.folder, image), ""), label)
        for image, label in zip(table.ids, table.labels, strict=True)
    }
    pairs = {(name, label) for name, label in pairs if name}
    return 1 < len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs})


def _the_table(folder: Path, tables: list[Path], by_folders: Listing, told: bool) -> Path:
    if len(tables) > 1:
        raise CoresStarError(
            f"Several tables label the images in {folder}: {listed([table.name for table in tables])}. Give one as "
            f"--data.root, such as {tables[0]}, or take the folders for classes with --data.class_level 1."
        )
    classes = set(by_folders.labels) - {""}
    could_be_classes = len(classes) > 1 and not any(map(part_within, classes))
    if could_be_classes and not (told or part_within(tables[0].name)) and not _are_batches(classes):
        raise CoresStarError(
            f"The labels could be those in {tables[0].name}, or the folders' names ({listed(sorted(classes), 3)}). "
            f"Choose with --data.root {tables[0]} or with --data.class_level 1."
        )
    return tables[0]


def _are_batches(names: set[str]) -> bool:
    """Such as part_1 and part_2."""
    return len({re.sub(r"\d+", "", name) for name in names}) == 1


def _not_in_the_table(folder: Path, listing: Listing) -> list[str]:
    used = {locate(part.folder, image).absolute() for part in (listing, listing.held_out) if part for image in part.ids}
    others = defaultdict(list)
    for image in image_paths(folder):
        if (folder / image).absolute() not in used:
            others[image.partition("/")[0] if "/" in image else "."].append(image)
    places = listed([f"{len(images):,} in {name}/" for name, images in sorted(others.items())])
    return [f"Images that are not used, since no row in use names them: {places}."] if others else []
