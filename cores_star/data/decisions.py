"""A person's decisions from a review, and what they make of the data."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import Decision, TrainingData
from cores_star.data.listing import Listing

_KINDS = {"confirmed": "confirmed", "changed": "changed", "dropped": "dropped", "drop": "dropped"}


def marked_decisions(table: Path, listing: Listing, marks: dict[str, tuple[str, str]]) -> dict[str, Decision]:
    """`marks` are cells of the columns review and previous_label. A review column of other words is the user's own."""
    words = {mark.casefold() for mark, _ in marks.values()}
    if not words & set(_KINDS):
        return {}
    if unknown := sorted(words - set(_KINDS)):
        raise CoresStarError(
            f"The review column of {table} holds {listed(list(map(repr, unknown)))}. "
            "Write confirmed, changed or dropped there, or nothing."
        )
    return {
        image: Decision(_KINDS[marks[image][0].casefold()], label, marks[image][1])
        for image, label in zip(listing.ids, listing.labels, strict=True)
        if image in marks
    }


def reviewed(listing: Listing, review: Listing, source: object) -> Listing:
    """`listing`, with the decisions of another table about the same files."""

    def place(folder: Path, image: str) -> str:
        return os.path.abspath(folder / image.replace("\\", "/"))  # noqa: PTH100 (resolving links is slow)

    by_place = {place(review.folder, image): image for image in review.decisions}
    found = {
        image: written
        for image in listing.ids
        if (written := image if image in review.decisions else by_place.get(place(listing.folder, image)))
    }
    _check_all_found(review, set(found.values()), source)
    decisions = {image: review.decisions[written] for image, written in found.items()}
    labels = [decisions[i].label if i in decisions else y for i, y in zip(listing.ids, listing.labels, strict=True)]
    return replace(listing, labels=labels, decisions=listing.decisions | decisions)


def without_dropped(listing: Listing) -> Listing:
    dropped = {image for image, decision in listing.decisions.items() if decision.kind == "dropped"}
    return listing.where([image not in dropped for image in listing.ids]) if dropped else listing


def reviewed_by_position(data: TrainingData, review: Listing, source: object) -> TrainingData:
    """For CIFAR, the digits and arrays, whose ids are positions."""
    rows = {str(image): row for row, image in enumerate(data.ids.tolist())}
    _check_all_found(review, set(rows), source)
    labels, kept = data.labels.copy(), np.ones(len(data), bool)
    for image, decision in review.decisions.items():
        if decision.kind == "dropped":
            kept[[rows[image]] if image in rows else []] = False
        elif decision.label in data.class_names:
            labels[rows[image]] = data.class_names.index(decision.label)
        else:
            raise CoresStarError(f"{source} has the label {decision.label!r}. Use {listed(data.class_names)}.")
    return replace(data, labels=labels, decisions=review.decisions).subset(kept.nonzero()[0])


def _check_all_found(review: Listing, found: set[str], source: object) -> None:
    if not review.decisions:
        raise CoresStarError(f"{source} holds no decisions. Export them from a report, or add a review column.")
    if missing := [image for image, made in review.decisions.items() if image not in found and made.kind != "dropped"]:
        raise CoresStarError(
            f"{source} is about images that are not in this data: {listed(missing, 3)}. Use the data that was reviewed."
        )
