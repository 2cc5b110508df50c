"""Which of a user's images a run trains on, holds out and leaves out, settled before any is opened."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import check_limits, seeded_subset
from cores_star.data.decisions import reviewed, without_dropped
from cores_star.data.holdout import validation_rows
from cores_star.data.listing import Listing, class_names_of, locate
from cores_star.data.reading.containers import exists
from cores_star.data.reading.label_files import read_labels
from cores_star.data.sources.registry import list_source
from cores_star.data.sources.table import read_review
from cores_star.data.spellings import refuse_joined_tags, refuse_respellings
from cores_star.labels.groups import numbered_groups
from cores_star.labels.posterior import UNLABELLED
from cores_star.settings.config import DataConfig
from cores_star.store.arrays import MOST_BYTES

_TABLE_FLAGS = ("images", "path_column", "label_column", "annotator_column", "sheet")
_PROBED = 200


@dataclass(frozen=True)
class Part:
    listing: Listing
    labels: np.ndarray
    """By number, for all of the listing."""
    rows: np.ndarray

    @property
    def ids(self) -> list[str]:
        return [self.listing.ids[row] for row in self.rows]


@dataclass(frozen=True, kw_only=True)
class Choice:
    class_names: list[str]
    training: Part
    held_out: Part | None
    held_out_name: str
    left_out: dict[str, int]
    """How many listed images are neither, by reason."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def list_training(settings: DataConfig) -> tuple[str, Listing]:
    """The layout's name and its images, as reviewed."""
    root = Path(settings.root or ".")
    layout, listing = list_source(root, "--data.root", settings)
    plain_folders = layout == "folder" and not listing.table
    if settings.layout and plain_folders:
        raise CoresStarError(
            f"{root} is not laid out as {settings.layout} is published. Point --data.root at the folder that holds its "
            "lists, or launch images_star to take the folders for classes."
        )
    if settings.group_column and listing.groups is None:
        raise CoresStarError(
            f"{root} has no column {settings.group_column!r}. --data.group_column needs a table of paths and labels "
            "that has it. Give such a table as --data.root, or drop the flag."
        )
    if settings.group_column and not listing.groups:
        raise CoresStarError(f"The column {settings.group_column!r} of {root} is empty. Fill it, or drop the flag.")
    if plain_folders and not settings.test and (unused := [name for name in _TABLE_FLAGS if getattr(settings, name)]):
        raise CoresStarError(
            f"--data.{unused[0]} is for a table, and none is read from {root}. Give the table as --data.root, or drop "
            "the flag."
        )
    if settings.review:
        listing = reviewed(listing, read_review(Path(settings.review)), settings.review)
    return layout, listing


def choose_images(whole: Listing, settings: DataConfig, seed: int) -> Choice:
    listing = without_dropped(whole)
    class_names = class_names_of(listing.labels, settings.root)
    if Path(settings.root or ".").is_dir() and len(class_names) < 2 and not listing.table:
        raise CoresStarError(
            f"--data.root needs one folder per class, but {settings.root} holds {listed(class_names) or 'no folders'}. "
            "Point it at the folder that holds the class folders, or at a table of paths and labels."
        )
    check_limits(min(len(listing.ids), settings.limit or len(listing.ids)), class_names)
    if listing.table and not settings.joined_tags:
        refuse_joined_tags(class_names, listing.table)
    ballots = listing.ballots.values()
    voted = {label for ballot in ballots for label in ballot.values()}
    refuse_respellings(voted, "labels", settings.root)
    refuse_respellings((annotator for ballot in ballots for annotator in ballot), "annotators", settings.root)
    if outvoted := sorted(voted - {*class_names}):
        listing = listing.warning(
            f"Votes for {listed(list(map(repr, outvoted)))} are ignored: no image has that label."
        )
    labels = _numbered(listing, class_names)
    if settings.labels:
        refuse_overwriting(listing, "--data.labels")
        labels = read_labels(settings.labels, len(labels), len(class_names), None)
    rows = seeded_subset(len(labels), settings.limit, seed)
    _check_path_lengths([listing.ids[row] for row in rows])
    left_out = {"dropped in a review": len(whole.ids) - len(labels), "beyond --data.limit": len(labels) - len(rows)}

    held_out, test = None, None if settings.holdout else _reviewed_test(listing, settings)
    named = (name for part in (listing, test) if part and part.groups for name in part.groups.values())
    refuse_respellings(named, "groups", settings.root)
    holds_out = bool(settings.holdout or (listing.holdout and not test and settings.part_column != ""))
    if holds_out:
        if listing.holdout:  # so that a reviewed label is not trained on, and the runs' scores can be compared
            listing = listing.noting("Holding out the same images as the earlier run.")
            held = rows[[listing.ids[row] in listing.holdout and labels[row] != UNLABELLED for row in rows]]
        else:
            groups = None if (names := listing.group_names(listing.ids)) is None else numbered_groups(names)
            held = validation_rows(rows, labels, groups, settings.holdout, seed)
        held_out = Part(listing, labels, held)
        rows = np.setdiff1d(rows, held_out.rows)
    elif test:
        scored = without_dropped(test)
        test_labels = _numbered(scored, class_names)
        held_out = Part(scored, test_labels, np.flatnonzero(test_labels != UNLABELLED))
        left_out["held out, but dropped or without a label"] = len(test.ids) - len(held_out.rows)
    if listing.held_out and (settings.test or settings.holdout):
        left_out["in the set's own held-out part, which a flag replaces"] = len(listing.held_out.ids)
    told = (listing, *([test] if test else []))
    return Choice(
        class_names=class_names,
        training=Part(listing, labels, rows),
        held_out=held_out,
        held_out_name="validation" if holds_out else "test",
        left_out={reason: count for reason, count in left_out.items() if count},
        notes=tuple(note for part in told[: 1 + bool(settings.test)] for note in part.notes),
        warnings=tuple(dict.fromkeys(warning for part in told for warning in part.warnings)),
    )


def refuse_overwriting(listing: Listing, flag: str) -> None:
    if any(decision.is_about_label for decision in listing.decisions.values()):
        raise CoresStarError(f"{flag} would overwrite labels that a person has reviewed. Drop it, or the review.")


def _reviewed_test(training: Listing, settings: DataConfig) -> Listing | None:
    if not (test := _list_test(training, settings) if settings.test else training.held_out):
        return None
    if settings.test and training.held_out and training.held_out.decisions:
        test = reviewed(test, training.held_out, settings.root, partial=True)
    if settings.review and (review := read_review(Path(settings.review)).held_out):
        test = reviewed(test, review, settings.review, partial=True)
    return test


def _list_test(training: Listing, settings: DataConfig) -> Listing:
    """A test table's images are looked for under --data.images too, unless those are the training images."""
    path = Path(settings.test or ".")

    def listed_in(images: str | None) -> Listing:
        found = list_source(path, "--data.test", replace(settings, images=images))[1]
        return replace(found.held_out, notes=found.notes) if found.held_out else found

    test = listed_in(settings.test_images or settings.images)
    if settings.test_images or not test.table:
        return test
    labels = {
        locate(training.folder, i).absolute(): label for i, label in zip(training.ids, training.labels, strict=True)
    }

    def clashes(listing: Listing) -> list[str]:
        files = ((locate(listing.folder, image).absolute(), image) for image in listing.ids)
        return [
            image
            for (file, image), label in zip(files, listing.labels, strict=True)
            if labels.get(file, label) != label
        ]

    sample = [locate(test.folder, image) for image in test.ids[:: 1 + len(test.ids) // _PROBED]]
    if settings.images and (any(file.absolute() in labels for file in sample) or not any(map(exists, sample))):
        own = listed_in(None)
        test = own if any(exists(locate(own.folder, image)) for image in own.ids[:_PROBED]) else test
    if found := clashes(test):
        raise CoresStarError(
            f"{path} gives training images other labels: {listed(found, 3)}. If its images lie in another folder, name "
            "that with --data.test_images."
        )
    return test


def _check_path_lengths(ids: list[str]) -> None:
    """A split stores every path at the length of the longest, beside some 64 bytes of figures."""
    longest, most = max(map(len, ids)), (MOST_BYTES // len(ids) - 64) // 4
    if longest > most:
        raise CoresStarError(
            f"With {len(ids):,} images, a path can have {most} characters, and one has {longest}. "
            "Write the paths from the images' folder, and name that with --data.images."
        )


def _numbered(listing: Listing, class_names: list[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(class_names)} | {"": UNLABELLED}
    if unknown := sorted(set(listing.labels) - set(numbers)):
        raise CoresStarError(
            f"The test set has classes that the training set lacks: {listed([repr(name) for name in unknown])}. "
            "Add training images for them, or leave them out with --data.unknown."
        )
    return np.array([numbers[label] for label in listing.labels], dtype=np.int64)
