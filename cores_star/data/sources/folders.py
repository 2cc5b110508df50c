"""A folder of class folders, nested or not; or of train, val and test folders; or with a table of its images."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from cores_star.common.errors import CoresStarError
from cores_star.data.listing import Listing, list_images, subfolders, tidy_label
from cores_star.data.parts import part_named, part_within, with_parts
from cores_star.data.sources.folder_tables import labelled_by_table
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
    listing = with_parts(parts).noting(*[f"Folders not used: {', '.join(sorted(unused))}."] * bool(unused))
    return listing if listing.table else labelled_by_table(homes[0], listing, settings)


def _parts_in(folder: Path) -> dict[str, Path]:
    """A lone folder named train may well hold trains, and so may bullet_train beside other classes."""
    inner = subfolders(folder)
    within = [part_within(path.name) for path in inner]
    names = within if all(within) and len(set(within)) == len(inner) else [part_named(path.name) for path in inner]
    parts = {name: path for name, path in zip(names, inner, strict=True) if name}
    return parts if "train" in parts and len(parts) > 1 else {}


def _under(root: Path, listing: Listing) -> Listing:
    if not listing.folder.is_relative_to(root):
        return listing
    prefix = listing.folder.relative_to(root)
    return replace(listing.renamed({image: (prefix / image).as_posix() for image in listing.ids}), folder=root)


def _list_part(folder: Path, settings: DataConfig) -> Listing:
    listing = labelled_by_table(folder, _by_folders(list_images(folder), settings), settings)
    if not listing.ids:
        raise CoresStarError(f"{folder} holds no images. Expected JPEG, PNG or another format that Pillow reads.")
    return listing


def _by_folders(listing: Listing, settings: DataConfig) -> Listing:
    """Images beside the class folders are unlabelled."""
    chains = [tuple(image.split("/")[:-1]) for image in listing.ids]
    distinct = {chain for chain in set(chains) if chain and settings.unlabelled_folder not in chain}
    if (level := settings.class_level) is None:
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
