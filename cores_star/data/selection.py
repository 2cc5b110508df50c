"""What the user's flags make of a listing: patterns, unknown labels and class names."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.listing import Listing, tidy_label
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.spreadsheets import read_text
from cores_star.data.votes import majority
from cores_star.settings.config import DataConfig

_MASK_ENDING = re.compile(r"[-_. ](mask|label|seg|segmentation|gt)$")


def select(listing: Listing, settings: DataConfig) -> Listing:
    if settings.class_names:
        listing = with_class_names(listing, Path(settings.class_names))
    unknown = {tidy_label(label).casefold() for label in settings.unknown.split(",")}
    listing = _relabelled(listing, lambda label: "" if label.casefold() in unknown else label)
    held_out = listing.held_out and _matching(listing.held_out, settings)
    listing = replace(_matching(listing, settings), held_out=held_out)
    return listing.warning(*_pair_warnings(listing))


def _relabelled(listing: Listing, rename: Callable[[str], str]) -> Listing:
    rename = cache(rename)
    ballots = {
        image: {annotator: rename(label) for annotator, label in ballot.items() if rename(label)}
        for image, ballot in listing.ballots.items()
    }
    labels = [
        majority(ballots[image]) if image in ballots else rename(label)
        for image, label in zip(listing.ids, listing.labels, strict=True)
    ]
    held_out = listing.held_out and _relabelled(listing.held_out, rename)
    return replace(listing, labels=labels, ballots=ballots, held_out=held_out)


def with_class_names(listing: Listing, path: Path) -> Listing:
    with reading(path, "file of class names", "It needs one name a line, for the labels from 0."):
        names = [tidy_label(line) for line in read_text(path, None).rstrip().splitlines()]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise CoresStarError(
            f"{path} has these names twice: {listed(list(map(repr, twice)))}. Give each class its own."
        )
    by_number = {str(number): name for number, name in enumerate(names)} | {"": "", "-1": ""}

    def name_of(label: str) -> str:
        if label not in by_number:
            raise CoresStarError(
                f"{path} names the labels 0 to {len(names) - 1}, but there is a label {label!r}. Add its line."
            )
        return by_number[label]

    return _relabelled(listing, name_of)


def passes(image: str, settings: DataConfig) -> bool:
    path = "/" + image.replace("\\", "/").casefold()

    def matches(patterns: str) -> bool:
        return any(fnmatchcase(path, f"*/{pattern.strip()}") for pattern in patterns.casefold().split(",") if pattern)

    return matches(settings.include) and not matches(settings.exclude)


def _matching(listing: Listing, settings: DataConfig) -> Listing:
    if (settings.include, settings.exclude) != ("*", ""):
        chosen = [passes(image, settings) for image in listing.ids]
        if not any(chosen):
            raise CoresStarError("No image passes --data.include and --data.exclude. Check the patterns.")
        if not all(chosen):
            listing = listing.where(chosen).noting(f"The patterns leave out {chosen.count(False):,} images.")
    return listing


def _pair_warnings(listing: Listing) -> list[str]:
    if not (pairs := _paired_images(listing)):
        return []
    return [
        f"{len(pairs):,} images share their name with another, such as {' and '.join(pairs[0])}. If some are masks or "
        "copies, leave them out with a pattern such as --data.exclude '*.png' or '*_mask.*'."
    ]


def _paired_images(listing: Listing) -> list[tuple[str, str]]:
    """Images of one stem in one folder, as a photo and its mask are."""
    first: dict[str, str] = {}
    stems = (
        (_MASK_ENDING.sub("", posixpath.splitext(image)[0].casefold()), image)
        for image in listing.ids
        if has_image_suffix(image)
    )
    return [(first[stem], image) for stem, image in stems if first.setdefault(stem, image) != image]
