"""Users' own images, from class folders or a table, with optional test images or a validation share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.groups import numbered_groups
from cores_star.common.verdict import UNLABELLED
from cores_star.data.dataset import HeldOut, TrainingData, check_limits, seeded_subset
from cores_star.data.decisions import reviewed, without_dropped
from cores_star.data.holdout import validation_rows
from cores_star.data.listing import Listing, class_names_of, locate
from cores_star.data.reading.decoding import range_of_files
from cores_star.data.reading.depth import RANGE_SAMPLE, PixelRange, parse_range
from cores_star.data.reading.image_cache import decode_cached
from cores_star.data.reading.label_files import read_labels
from cores_star.data.selection import paired_images
from cores_star.data.sources.registry import list_source
from cores_star.data.sources.table import read_table
from cores_star.settings.config import DataConfig
from cores_star.store.arrays import MOST_BYTES
from cores_star.store.stacks import Stack

_PROBLEMS_SHOWN = 50


@dataclass(frozen=True)
class _Readable:
    images: Stack
    sizes: np.ndarray
    labels: np.ndarray
    ids: list[str]
    problems: list[str]


def load_own_images(settings: DataConfig, seed: int, threads: int | None = None) -> TrainingData:
    root = Path(settings.root or ".")
    listing = _list(root, "--data.root", settings)
    if settings.group_column and listing.groups is None:
        raise CoresStarError(
            f"{root} has no column {settings.group_column!r}. --data.group_column needs a table of paths and labels "
            "that has it. Give such a table as --data.root, or drop the flag."
        )
    if settings.review:
        listing = reviewed(listing, read_table(Path(settings.review), DataConfig()), settings.review)
    listing = without_dropped(listing)
    class_names = class_names_of(listing.labels, settings.root)
    if root.is_dir() and len(class_names) < 2 and not listing.decisions:
        raise CoresStarError(
            f"--data.root needs one folder per class, but {settings.root} holds {listed(class_names) or 'no folders'}. "
            "Point it at the folder that holds the class folders, or at a table of paths and labels."
        )
    check_limits(min(len(listing.ids), settings.limit or len(listing.ids)), class_names)
    labels = _numbered(listing, class_names)
    if settings.labels:
        labels = read_labels(settings.labels, len(labels), len(class_names), None)
    rows = seeded_subset(len(labels), settings.limit, seed)
    _check_path_lengths([listing.ids[row] for row in rows])

    parts = {}
    test = _list(Path(settings.test), "--data.test", settings) if settings.test else listing.held_out
    if test and not settings.held_share:
        test = test.held_out or test
        test_labels = _numbered(test, class_names)
        parts["test"] = (test, test_labels, np.flatnonzero(test_labels != UNLABELLED))
    elif settings.held_share:
        names = _group_names(listing, listing.ids)
        held = validation_rows(
            rows, labels, None if names is None else numbered_groups(names), settings.held_share, seed
        )
        parts["validation"], rows = (listing, labels, held), np.setdiff1d(rows, held)
    parts["training"] = (listing, labels, rows)

    pixel_range = _pixel_range(listing, rows, settings, threads)
    loaded = {name: _load(*part, settings, pixel_range, threads) for name, part in parts.items()}
    if not loaded["training"].ids and all(problem.endswith(": missing") for problem in loaded["training"].problems):
        raise CoresStarError(
            f"None of the images, such as {listing.ids[0]}, is in {listing.folder.absolute()}. "
            "Name their folder with --data.images."
        )
    problems = [problem for part in loaded.values() for problem in part.problems]
    report_problems(problems, settings.skip_unreadable, "--data.skip_unreadable")
    training, held_out = loaded.pop("training"), None
    for name, part in loaded.items():
        if not part.ids:
            raise CoresStarError(f"No labelled image is left for the {name} set. Check --data.{name}.")
        held_out = HeldOut(
            images=part.images,
            labels=part.labels,
            name=name,
            ids=part.ids,
            folder=parts[name][0].folder,
            group_names=_group_names(parts[name][0], part.ids),
        )
    return TrainingData(
        images=training.images,
        labels=training.labels,
        ids=np.array(training.ids, dtype=str),
        class_names=class_names,
        source_size=len(labels),
        held_out=held_out,
        folder=listing.folder,
        pixel_range=pixel_range,
        sizes=training.sizes,
        group_names=_group_names(listing, training.ids),
        decisions=listing.decisions,
    )


def _check_path_lengths(ids: list[str]) -> None:
    """A split stores every path at the length of the longest, beside some 32 bytes of figures."""
    longest, most = max(map(len, ids)), (MOST_BYTES // len(ids) - 32) // 4
    if longest > most:
        raise CoresStarError(
            f"With {len(ids):,} images, a path can have {most} characters, and one has {longest}. "
            "Write the paths from the images' folder, and name that with --data.images."
        )


def report_problems(problems: list[str], skip: bool, flag: str) -> None:
    if not problems:
        return
    lines = "  " + listed(problems, _PROBLEMS_SHOWN, "\n  ")
    if not skip:
        raise CoresStarError(f"Missing or unreadable images ({len(problems):,}):\n{lines}\nFix them, or add {flag}.")
    warn(f"skipping missing or unreadable images ({len(problems):,}):\n{lines}")


def cautions(listing: Listing) -> list[str]:
    if not (pairs := paired_images(listing)):
        return []
    return [
        f"{len(pairs):,} images share their name with another, such as {' and '.join(pairs[0])}. If some are masks or "
        "copies, leave them out with a pattern such as --data.exclude '*.png' or '*_mask.*'."
    ]


def _list(source: Path, flag: str, settings: DataConfig) -> Listing:
    listing = list_source(source, flag, settings)[1]
    for note in listing.notes:
        say(note)
    for caution in cautions(listing):
        warn(caution)
    return listing


def _pixel_range(listing: Listing, rows: np.ndarray, settings: DataConfig, threads: int | None) -> PixelRange:
    if settings.pixel_range:
        return parse_range(settings.pixel_range)
    ids = [image for row in rows if not (image := listing.ids[row]).lower().endswith((".jpg", ".jpeg"))]
    sample = [locate(listing.folder, image) for image in ids[:: 1 + len(ids) // RANGE_SAMPLE]]
    if found := range_of_files(sample, threads):
        say(
            f"Images of over 8 bits are read from {found[0]:g} (black) to {found[1]:g} (white); see --data.pixel_range."
        )
    return found


def _numbered(listing: Listing, class_names: list[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(class_names)} | {"": UNLABELLED}
    if unknown := sorted(set(listing.labels) - set(numbers)):
        raise CoresStarError(
            f"The test set has classes that the training set lacks: {listed([repr(name) for name in unknown])}. "
            "Add training images for them, or take them out of --data.test."
        )
    return np.array([numbers[label] for label in listing.labels], dtype=np.int64)


def _group_names(listing: Listing, ids: list[str]) -> np.ndarray | None:
    return None if listing.groups is None else np.array([listing.groups.get(image, "") for image in ids])


def _load(
    listing: Listing,
    labels: np.ndarray,
    rows: np.ndarray,
    settings: DataConfig,
    pixel_range: PixelRange,
    threads: int | None,
) -> _Readable:
    decoded = decode_cached(
        listing.folder, [listing.ids[row] for row in rows], settings.image_size, settings.fit, pixel_range, threads
    )
    problems = [f"{listing.ids[rows[position]]}: {reason}" for position, reason in decoded.problems.items()]
    rows = np.delete(rows, list(decoded.problems))
    return _Readable(decoded.images, decoded.sizes, labels[rows], [listing.ids[row] for row in rows], problems)
