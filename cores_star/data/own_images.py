"""Users' own images, decoded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.data.choosing import Part, choose_images, list_training, refuse_overwriting
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.listing import Listing, locate
from cores_star.data.reading.depth import RANGE_SAMPLE
from cores_star.data.reading.image_cache import decode_cached
from cores_star.data.reading.picture import Reading
from cores_star.data.reading.survey import choose_reading, range_of_files
from cores_star.data.votes import numbered_votes
from cores_star.settings.config import DataConfig
from cores_star.store.stacks import Stack

_PROBLEMS_SHOWN = 50


@dataclass(frozen=True)
class _Readable:
    images: Stack
    sizes: np.ndarray
    labels: np.ndarray
    ids: list[str]
    problems: list[str]


Settle = Callable[[TrainingData, np.ndarray], np.ndarray]
"""From all images, and which of them were drawn for a holdout, to which are held out."""


def load_own_images(
    settings: DataConfig, seed: int, threads: int | None = None, *, noisy: bool = False, settle: Settle | None = None
) -> TrainingData:
    """`noisy` says that synthetic noise is to follow."""
    listing = list_training(settings)[1]
    if noisy:
        refuse_overwriting(listing, "--noise.kind")
    choice = choose_images(listing, settings, seed)
    tell(choice.notes, choice.warnings)
    if choice.left_out:
        say(f"Left out: {describe_left_out(choice.left_out)}.")

    part, test, drawn = choice.training, choice.held_out, None
    reading = choose_reading(sample_of(part.listing, part.ids), settings, threads)
    if test and choice.held_out_name == "validation":
        part, drawn = replace(part, rows=np.union1d(part.rows, test.rows)), set(test.ids)
        test = None
    tested = None
    if test:
        has_range = reading.pixel_range or settings.pixel_range
        own_range = reading.pixel_range if has_range else range_of_files(sample_of(test.listing, test.ids), threads)
        tested = _load(test, settings, reading._replace(pixel_range=own_range), threads)
    training = _load(part, settings, reading, threads)
    if not training.ids and all(problem.endswith(": missing") for problem in training.problems):
        raise CoresStarError(
            f"None of the images, such as {listing.ids[0]}, is in {listing.folder.absolute()}. "
            "Name their folder with --data.images."
        )
    problems = [*(tested.problems if tested else ()), *training.problems]
    report_problems(problems, settings.skip_unreadable, "--data.skip_unreadable")
    data = TrainingData(
        images=training.images,
        labels=training.labels,
        ids=np.array(training.ids, dtype=str),
        class_names=choice.class_names,
        source_size=len(part.labels),
        held_out=_test_set(test.listing, tested) if test and tested else None,
        folder=listing.folder,
        reading=reading,
        sizes=training.sizes,
        group_names=listing.group_names(training.ids),
        decisions=listing.decisions,
        votes=numbered_votes(listing.ballots, training.ids, choice.class_names),
        left_out=choice.left_out | ({"missing or unreadable": len(problems)} if problems else {}),
    )
    if drawn is not None:
        held = np.array([image in drawn for image in training.ids], bool)
        data = data.holding_out(settle(data, held) if settle and held.any() and not listing.holdout else held)
    if data.held_out and not data.held_out.ids:
        name = data.held_out.name
        raise CoresStarError(f"No labelled image is left for the {name} set. Check --data.{name}.")
    return data


def _test_set(listing: Listing, read: _Readable) -> HeldOut:
    return HeldOut(
        images=read.images,
        labels=read.labels,
        ids=read.ids,
        folder=listing.folder,
        group_names=listing.group_names(read.ids),
        decisions=listing.decisions,
    )


def tell(notes: tuple[str, ...], warnings: tuple[str, ...]) -> None:
    for note in notes:
        say(note)
    for warning in warnings:
        warn(warning)


def describe_left_out(counts: dict[str, int]) -> str:
    return "; ".join(f"{count:,} {reason}" for reason, count in counts.items()) or "none"


def report_problems(problems: list[str], skip: bool, flag: str) -> None:
    if not problems:
        return
    lines = "  " + listed(problems, _PROBLEMS_SHOWN, "\n  ")
    if not skip:
        raise CoresStarError(f"Missing or unreadable images ({len(problems):,}):\n{lines}\nFix them, or add {flag}.")
    warn(f"skipping missing or unreadable images ({len(problems):,}):\n{lines}")


def sample_of(listing: Listing, ids: list[str]) -> list[Path]:
    """To learn from how the files are to be read. A JPEG has nothing to teach."""
    ids = [image for image in ids if not image.lower().endswith((".jpg", ".jpeg"))]
    return [locate(listing.folder, image) for image in ids[:: 1 + len(ids) // RANGE_SAMPLE]]


def _load(part: Part, settings: DataConfig, reading: Reading, threads: int | None) -> _Readable:
    ids = part.ids
    decoded = decode_cached(part.listing.folder, ids, settings.image_size, settings.fit, reading, threads)
    problems = [f"{ids[position]}: {reason}" for position, reason in decoded.problems.items()]
    readable = [image for position, image in enumerate(ids) if position not in decoded.problems]
    labels = part.labels[np.delete(part.rows, list(decoded.problems))]
    return _Readable(decoded.images, decoded.sizes, labels, readable, problems)
