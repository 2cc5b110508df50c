"""Finding the images that a table names."""

import os
import posixpath
import unicodedata
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.joining import joined_by_ending
from cores_star.data.listing import Listing, image_paths, locate, subfolders
from cores_star.data.parts import part_within
from cores_star.data.reading.containers import exists

ANNOTATIONS = "annotations"
"""The folder in which COCO keeps its tables, beside that of the images."""
_PROBED = 20
_MOST = 0.75  # of the probed images; some may be missing
_MOST_CHECKED = 200_000


def with_images(table: Path, listing: Listing, chosen: str | None, named: str = "") -> Listing:
    """`listing`, in the folder of its images. `chosen` is the user's folder for them, and `named` the table's own."""
    sample = listing.ids[:: 1 + len(listing.ids) // _PROBED]

    def share_in(folder: Path) -> float:
        return sum(exists(locate(folder, image)) for image in sample) / len(sample)

    if chosen:
        # An absolute path would ignore the folder.
        inside = not any(Path(image).is_absolute() and not Path(image).is_relative_to(chosen) for image in sample)
        return joined(replace(listing, folder=Path(chosen)), loosely=not inside or share_in(Path(chosen)) < _MOST)
    for folder in (*[Path(named)] * bool(named), table.parent):
        if share_in(folder):
            return joined(replace(listing, folder=folder), loosely=False)
    shares = {folder: share_in(folder) for folder in (*subfolders(table.parent), table.absolute().parent.parent)}
    near = [folder for folder, share in shares.items() if share >= _MOST]
    if len(near) > 1 and (part := part_within(table.name)):
        near = [folder for folder in near if part_within(folder.name) == part] or near
    if len(near) > 1:
        raise CoresStarError(
            f"The images that {table} names, such as {sample[0]}, are in several folders: {listed(near)}. "
            "Name the right one with --data.images, or for held-out images with --data.test_images."
        )
    if near:
        return joined(replace(listing, folder=near[0]), loosely=False)
    somewhere = [folder for folder, share in shares.items() if share]
    home = table.parent.parent if table.parent.name.casefold() == ANNOTATIONS else table.parent
    return joined(replace(listing, folder=somewhere[0] if len(somewhere) == 1 else home), loosely=True)


def plain_path(written: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", written.replace("\\", "/")))


def other_spellings(written: list[str], listing: Listing) -> dict[str, str]:
    """From the plain form of each path to the shortest that means the same file. `listing` has the files."""
    if len(written) > _MOST_CHECKED and len({Path(image).is_absolute() for image in written}) == 1:
        return {}
    real, shortest = cache(os.path.realpath), dict[tuple[str, str], str]()
    found = {}
    for spelling, image in sorted(zip(written, listing.ids, strict=True), key=lambda pair: len(pair[0])):
        file = locate(listing.folder, image)
        if (first := shortest.setdefault((real(file.parent), file.name), spelling)) != spelling:
            found[plain_path(spelling)] = first
    return found


def joined(listing: Listing, *, loosely: bool) -> Listing:
    """Each path that is not a file as written becomes that of the image under the folder that it matches."""
    if not listing.folder.is_dir() or (not loosely and len(listing.ids) > _MOST_CHECKED):
        return listing

    def as_written(image: str) -> bool:
        return exists(locate(listing.folder, image)) and not (loosely and Path(image).is_absolute())

    if not (missing := [image for image in listing.ids if not as_written(image)]):
        return listing
    taken = {locate(listing.folder, image) for image in set(listing.ids) - set(missing)}
    free = (image for image in image_paths(listing.folder) if listing.folder / image not in taken)
    matches = joined_by_ending(missing, free, whole=not loosely)
    claims = Counter(images[0] for images in matches.values())
    for written, images in matches.items():
        if len(images) > 1 or claims[images[0]] > 1:
            rivals = images if len(images) > 1 else [path for path, found in matches.items() if found == images]
            raise CoresStarError(
                f"{written} cannot be matched to one image under {listing.folder}: {listed(rivals, 3)} end alike. "
                "Name the right folder with --data.images, or write longer paths."
            )
    if not matches:
        return listing
    written, (image,) = next(iter(matches.items()))
    note = f"{len(matches):,} paths were matched by their endings, such as {written} to {image}."
    return listing.renamed({written: images[0] for written, images in matches.items()}).noting(note)
