"""Users' own images, from class folders or a table, with optional test images or a validation share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.seeds import random_state
from cores_star.data.dataset import UNLABELLED, HeldOut, TrainingData, check_limits, seeded_subset
from cores_star.data.listing import Listing, class_names_of, locate
from cores_star.data.reading.image_cache import decode_cached
from cores_star.data.reading.label_files import read_labels
from cores_star.data.sources.folders import list_class_folders
from cores_star.data.sources.table import list_table
from cores_star.settings.config import DataConfig

# Each lists a path's images and labels, or gives None if the path is of another layout. The first that knows it wins.
SOURCES = {"a folder of class folders": list_class_folders, "a CSV, TSV or xlsx table": list_table}
_PROBLEMS_SHOWN = 50


@dataclass(frozen=True)
class _Readable:
    images: np.ndarray
    labels: np.ndarray
    ids: list[str]
    problems: list[str]


def load_own_images(settings: DataConfig, seed: int) -> TrainingData:
    root = Path(settings.root or ".")
    listing = _list(root, "--data.root", settings)
    class_names = class_names_of(listing.labels, settings.root)
    if root.is_dir() and (len(class_names) < 2 or {"train", "test"} <= set(class_names)):
        raise CoresStarError(
            f"--data.root needs one folder per class, but {settings.root} holds {listed(class_names) or 'no folders'}. "
            "Point it at the folder that holds the class folders, or at a table of paths and labels."
        )
    check_limits(len(listing.ids), class_names)
    labels = _numbered(listing, class_names)
    if settings.labels:
        labels = read_labels(settings.labels, len(labels), len(class_names), None)
    rows = seeded_subset(len(labels), settings.limit, seed)

    parts = {}
    if settings.test:
        test = _list(Path(settings.test), "--data.test", settings)
        test_labels = _numbered(test, class_names)
        parts["test"] = (test, test_labels, np.flatnonzero(test_labels != UNLABELLED))
    elif settings.validation:
        held = _validation_rows(rows, labels, settings.validation, seed)
        parts["validation"], rows = (listing, labels, held), np.setdiff1d(rows, held)
    parts["training"] = (listing, labels, rows)

    loaded = {name: _load(*part, settings) for name, part in parts.items()}
    problems = [problem for part in loaded.values() for problem in part.problems]
    report_problems(problems, settings.skip_unreadable, "--data.skip_unreadable")
    training, held_out = loaded.pop("training"), None
    for name, part in loaded.items():
        if not part.ids:
            raise CoresStarError(f"No labelled image is left for the {name} set. Check --data.{name}.")
        held_out = HeldOut(images=part.images, labels=part.labels, name=name, ids=part.ids)
    return TrainingData(
        images=training.images,
        labels=training.labels,
        ids=np.array(training.ids, dtype=str),
        class_names=class_names,
        source_size=len(labels),
        held_out=held_out,
        folder=listing.folder,
    )


def report_problems(problems: list[str], skip: bool, flag: str) -> None:
    if not problems:
        return
    lines = "  " + listed(problems, _PROBLEMS_SHOWN, "\n  ")
    if not skip:
        raise CoresStarError(f"Missing or unreadable images ({len(problems):,}):\n{lines}\nFix them, or add {flag}.")
    warn(f"skipping missing or unreadable images ({len(problems):,}):\n{lines}")


def _list(source: Path, flag: str, settings: DataConfig) -> Listing:
    for list_source in SOURCES.values():
        if listing := list_source(source, settings):
            return listing
    problem = "is of another kind" if source.exists() else "does not exist"
    raise CoresStarError(f"{flag} takes {' or '.join(SOURCES)}, but {source} {problem}.")


def _numbered(listing: Listing, class_names: list[str]) -> np.ndarray:
    numbers = {name: number for number, name in enumerate(class_names)} | {"": UNLABELLED}
    if unknown := sorted(set(listing.labels) - set(numbers)):
        raise CoresStarError(
            f"The test set has classes that the training set lacks: {listed([repr(name) for name in unknown])}. "
            "Add training images for them, or take them out of --data.test."
        )
    return np.array([numbers[label] for label in listing.labels], dtype=np.int64)


def _validation_rows(rows: np.ndarray, labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """The same share of every class, rounded so that no class loses its last image."""
    random = random_state(seed, "validation")
    held = []
    for label in range(labels.max() + 1):
        members = random.permutation(rows[labels[rows] == label])
        held.append(members[: min(round(share * len(members)), max(len(members) - 1, 0))])
    return np.sort(np.concatenate(held))


def _load(listing: Listing, labels: np.ndarray, rows: np.ndarray, settings: DataConfig) -> _Readable:
    decoded = decode_cached(
        [locate(listing.folder, listing.ids[row]) for row in rows], settings.image_size, settings.fit
    )
    problems = [f"{listing.ids[rows[position]]}: {reason}" for position, reason in decoded.problems.items()]
    rows = np.delete(rows, list(decoded.problems))
    return _Readable(decoded.images, labels[rows], [listing.ids[row] for row in rows], problems)
