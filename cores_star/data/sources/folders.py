"""A folder of class folders, nested or not; or of train, val and test folders; or with a table of its images."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cores_star.data.listing import Listing, list_images, part_named, subfolders, tidy_label, with_parts
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import NoColumnsError, read_table
from cores_star.settings.config import DataConfig


def list_folder(folder: Path, settings: DataConfig) -> Listing | None:
    if not folder.is_dir():
        return None
    inner = subfolders(folder)
    # Data sets often come wrapped in one more folder.
    homes = [folder] if _parts_in(folder) else [home for home in inner if _parts_in(home)]
    if len(homes) != 1:
        return _list_part(folder, settings)
    found = _parts_in(homes[0])
    parts = {name: _under(folder, _list_part(path, settings)) for name, path in found.items()}
    unused = [path.name for path in {*inner, *subfolders(homes[0])} - {homes[0], *found.values()}]
    return with_parts(parts).noting(*[f"Folders not used: {', '.join(sorted(unused))}."] * bool(unused))


def _parts_in(folder: Path) -> dict[str, Path]:
    """A lone folder named train may well hold trains."""
    parts = {name: path for path in subfolders(folder) if (name := part_named(path.name))}
    return parts if "train" in parts and len(parts) > 1 else {}


def _under(root: Path, listing: Listing) -> Listing:
    if not listing.folder.is_relative_to(root):
        return listing
    prefix = listing.folder.relative_to(root)
    decisions = {(prefix / image).as_posix(): decision for image, decision in listing.decisions.items()}
    groups = listing.groups and {(prefix / image).as_posix(): group for image, group in listing.groups.items()}
    ids = [(prefix / image).as_posix() for image in listing.ids]
    return replace(listing, folder=root, ids=ids, decisions=decisions, groups=groups)


def _list_part(folder: Path, settings: DataConfig) -> Listing:
    tables = [path for path in folder.iterdir() if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES]
    named = [table for table in tables if table.stem.casefold() == "metadata"]
    # With one folder of images at most, the folders cannot be the classes.
    sole = [table for table in tables if table.suffix.lower() != ".txt" and len(subfolders(folder)) < 2]
    if settings.class_level is None and len(chosen := named or sole) == 1:
        note = f"Labels come from {chosen[0].name}. To take the folders for classes instead, add --data.class_level 1."
        with suppress(NoColumnsError):
            return read_table(chosen[0], settings).noting(note)
    return _by_folders(list_images(folder), settings.class_level)


def _by_folders(listing: Listing, level: int | None) -> Listing:
    """Images beside the class folders are unlabelled."""
    chains = [tuple(image.split("/")[:-1]) for image in listing.ids]
    distinct = set(chains) - {()}
    if level is None:
        level = -1 if _innermost_are_classes(distinct) else 1
        if any(len(chain) > 1 for chain in distinct):
            tops, inner = len({chain[0] for chain in distinct}), len({chain[-1] for chain in distinct})
            listing = listing.noting(
                f"The folders are nested. Taking the {'top' if level == 1 else 'innermost'} ones for classes; "
                f"choose with --data.class_level 1 ({tops} classes), -1 ({inner} classes) or a level between."
            )
    names = {chain: tidy_label(chain[:level][-1] if level > 0 else chain[level:][0]) for chain in distinct}
    return replace(listing, labels=[names.get(chain, "") for chain in chains])


def _innermost_are_classes(chains: set[tuple[str, ...]]) -> bool:
    """Not if their names recur under several parents, as those of batches and years do."""
    parents = defaultdict(set)
    for chain in chains:
        parents[chain[-1]].add(chain[:-1])
    return all(len(chain) > 1 for chain in chains) and all(len(found) == 1 for found in parents.values())
