"""Whether a folder's labels come from its subfolders, or from a table that lies in it."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.listing import Listing, image_paths, locate, subfolders
from cores_star.data.parts import part_within, with_parts
from cores_star.data.reading.containers import exists
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import NoColumnsError, read_table
from cores_star.settings.config import DataConfig

_MOST_TABLES = 20  # more are a file for each image, such as captions
_NO_LABELS = re.compile(r"submission|prediction", re.IGNORECASE)
_PROBED = 200


def labelled_by_table(folder: Path, by_folders: Listing, settings: DataConfig) -> Listing:
    """`by_folders` is the other reading. Whichever is not taken is named in the notes."""
    tables, unread = _tables(folder, settings)
    if not tables:
        return by_folders.warning(*unread)
    if settings.class_level is not None:
        return by_folders.noting(f"Tables not used: {listed([table.name for table in tables])}.")
    named = list(filter(_is_metadata, tables))
    training = named or [table for table in tables if part_within(table.name) in (None, "train")] or list(tables)
    told = bool(named or settings.label_column or settings.path_column)
    if not told and all(_repeats_the_folders(tables[table], by_folders) for table in training):
        names = listed([table.name for table in tables])
        return by_folders.noting(f"The folders are the classes. To take labels from {names}, give it as --data.root.")
    table = _the_table(folder, training, by_folders, told)
    parts = {part_within(other.name) or "": tables[other] for other in tables if other != table}
    held = {name: part for name, part in parts.items() if name in ("test", "val")}
    listing = with_parts({"train": tables[table]} | held) if held and not tables[table].held_out else tables[table]
    note = f"Labels come from {table.name}. To take the folders for classes instead, add --data.class_level 1."
    return listing.noting(note, *_not_in_the_table(folder, listing))


def _tables(folder: Path, settings: DataConfig) -> tuple[dict[Path, Listing], list[str]]:
    """Those that label images which exist, and a warning for each that only names them."""
    paths = sorted(path for path in folder.iterdir() if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES)
    paths = [path for path in paths if not (path.name.startswith((".", "~$")) or _NO_LABELS.search(path.name))]
    tables, unread, errors = {}, [], []
    for path in paths if len(paths) <= _MOST_TABLES else filter(_is_metadata, paths):
        try:
            listing = read_table(path, settings)
        except CoresStarError as error:
            if _names_images(path, settings):
                unread.append(f"{path.name} names these images, but gives no labels: {error}")
                errors.append(error)
        else:
            if _has_images(listing):
                tables[path] = listing
            elif has_image_suffix(listing.ids[0]):
                unread.append(f"{path.name} is not used: its images, such as {listing.ids[0]}, are not here.")
    # A faulty table stops the run if it was asked for, or if nothing else could give the labels.
    faults = [error for error in errors if settings.label_column or not isinstance(error, NoColumnsError)]
    needed = settings.label_column or any(map(_is_metadata, paths)) or len(subfolders(folder)) < 2
    if faults and needed and not tables and settings.class_level is None:
        raise faults[0]
    return tables, unread


def _is_metadata(table: Path) -> bool:
    return table.stem.casefold() == "metadata"


def _has_images(listing: Listing) -> bool:
    return any(exists(locate(listing.folder, image)) for image in listing.ids[:: 1 + len(listing.ids) // _PROBED])


def _names_images(table: Path, settings: DataConfig) -> bool:
    try:
        return _has_images(read_table(table, replace(settings, label_column=None), labelled=False))
    except CoresStarError as error:
        return not isinstance(error, NoColumnsError) and table.suffix.lower() not in (".txt", ".json")


def _repeats_the_folders(table: Listing, by_folders: Listing) -> bool:
    """Whether most labels are the folders' names, or stand for them one to one."""
    folder_of = {
        by_folders.folder / image: label for image, label in zip(by_folders.ids, by_folders.labels, strict=True)
    }
    rows = list(zip(table.ids, table.labels, strict=True))[:: 1 + len(table.ids) // _PROBED]
    pairs = [(folder_of.get(locate(table.folder, image), ""), label) for image, label in rows]
    if len({name for name, _ in pairs} - {""}) < 2:
        return False
    one_to_one = len(set(pairs)) == len({name for name, _ in pairs}) == len({label for _, label in pairs})
    return one_to_one or sum(name == label for name, label in pairs) > len(pairs) / 2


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
