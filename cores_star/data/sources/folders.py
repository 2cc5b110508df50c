"""A folder of class folders, nested or not; or of train, val and test folders; or with a table of its images."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.listing import Listing, image_paths, list_images, no_images, subfolders, tidy_label
from cores_star.data.parts import apart_from_its_part, part_named, part_within, with_parts
from cores_star.data.selection import passes
from cores_star.data.sources.folder_tables import labelled_by_table
from cores_star.data.sources.unused_files import refuse_unused_files
from cores_star.settings.config import DataConfig


def list_folder(folder: Path, settings: DataConfig) -> Listing | None:
    if not folder.is_dir():
        return None
    listing = _in_parts(folder, settings)
    if settings.class_level is None:
        refuse_unused_files(
            folder, listing, [Path(path) for path in (settings.review, settings.test, settings.labels) if path]
        )
    return listing


def _in_parts(folder: Path, settings: DataConfig) -> Listing:
    inner = subfolders(folder)
    # Data sets often come wrapped in one more folder.
    homes = [folder] if _parts_in(folder) else [home for home in inner if _parts_in(home)]
    if len(homes) != 1:
        return _list_part(folder, settings)
    found = _parts_in(homes[0])
    parts = {name: _under(folder, _list_part(path, settings)) for name, path in found.items()}
    unused = sorted({*inner, *subfolders(homes[0])} - {homes[0], *found.values()})
    _refuse_classes_in([path.relative_to(folder).as_posix() for path in unused], folder, settings)
    listing = with_parts(parts).noting(*[f"Folders not used: {listed([path.name for path in unused])}."] * bool(unused))
    return listing if listing.table else labelled_by_table(homes[0], listing, settings)


def _refuse_classes_in(unused: list[str], root: Path, settings: DataConfig) -> None:
    def holds_folders(place: str) -> bool:
        images = (image for image in image_paths(root / place) if passes(f"{place}/{image}", settings))
        return len({image.rpartition("/")[0] for image in images}) > 1

    if places := list(filter(holds_folders, unused)):
        patterns = ",".join(filter(None, [settings.exclude, *(f"{place}/*" for place in places)]))
        raise CoresStarError(
            f"Beside the parts in {root}, there are folders of images in {listed(places)}, which would not be used. "
            f"Move them into the training folder, or leave them out with --data.exclude '{patterns}'."
        )


def _parts_in(folder: Path) -> dict[str, Path]:
    """A lone folder named train may well hold trains, and so may bullet_train beside other classes."""
    inner = subfolders(folder)
    named = [path for path in inner if part_within(path.name)]
    if len(named) < len(inner) or len({part_within(path.name) for path in named}) < len(named):
        # Beside other folders, only those count whose names differ by nothing else.
        usual = Counter(apart_from_its_part(path.name) for path in named).most_common(1)
        named = [path for path in named if apart_from_its_part(path.name) == usual[0][0]]
    parts = {part_within(path.name) or "": path for path in named}
    return parts if "train" in parts and len(parts) > 1 else {}


def _under(root: Path, listing: Listing) -> Listing:
    if not listing.folder.is_relative_to(root):
        return listing
    prefix = listing.folder.relative_to(root)
    return replace(listing.renamed({image: (prefix / image).as_posix() for image in listing.ids}), folder=root)


def _list_part(folder: Path, settings: DataConfig) -> Listing:
    listing = labelled_by_table(folder, _by_folders(list_images(folder), settings), settings)
    if not listing.ids:
        raise no_images(folder)
    return listing


def _by_folders(listing: Listing, settings: DataConfig) -> Listing:
    """Images beside the class folders are unlabelled."""
    chains = [tuple(image.split("/")[:-1]) for image in listing.ids]
    distinct = {chain for chain in set(chains) if chain and settings.unlabelled_folder not in chain}
    if (level := settings.class_level) is None:
        if parts := _parts_within_classes(listing, chains, settings):
            return parts
        level = -1 if _innermost_are_classes(distinct) else 1
        if any(len(chain) > 1 for chain in distinct):
            tops, inner = len({chain[0] for chain in distinct}), len({chain[-1] for chain in distinct})
            listing = listing.noting(
                f"The folders are nested. Taking the {'top' if level == 1 else 'innermost'} ones for classes; "
                f"choose with --data.class_level 1 ({tops} classes), -1 ({inner} classes) or a level between."
            )
    names = {chain: tidy_label(chain[:level][-1] if level > 0 else chain[level:][0]) for chain in distinct}
    return replace(listing, labels=[names.get(chain, "") for chain in chains])


def _parts_within_classes(listing: Listing, chains: list[tuple[str, ...]], settings: DataConfig) -> Listing | None:
    """As in cat/train and cat/test. Folders that only may be parts stop the run, since they would be trained on."""
    nested = {chain: part_within("/".join(chain)) for chain in set(chains) if len(chain) > 1}
    if "train" not in nested.values() or not {"test", "val"} & set(nested.values()):
        return None
    if set(chains) != set(nested) or not all(len(chain) == 2 and part_named(chain[1]) for chain in nested):
        shown = listed(sorted({"/".join(chain) for chain, part in nested.items() if part}), 4)
        raise CoresStarError(
            f"Folders in {listing.folder}, such as {shown}, may be parts to train and test on. If so, give them as "
            "--data.root and --data.test. To train on all images, name the classes' level: --data.class_level 1 or -1."
        )
    listing = _by_folders(listing, replace(settings, class_level=1))
    names = sorted({part or "" for part in nested.values()})
    return with_parts({name: listing.part([nested[chain] == name for chain in chains]) for name in names})


def _innermost_are_classes(chains: set[tuple[str, ...]]) -> bool:
    """Not if their names recur under several parents, as those of batches and years do."""
    parents = defaultdict(set)
    for chain in chains:
        parents[chain[-1]].add(chain[:-1])
    return all(len(chain) > 1 for chain in chains) and all(len(found) == 1 for found in parents.values())
