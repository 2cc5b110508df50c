"""A person's decisions from a review, and what they make of the data."""

import re
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import Decision, Reviewable, TrainingData
from cores_star.data.joining import joined_by_ending
from cores_star.data.listing import Listing, tidy_label
from cores_star.store.cells import truth
from cores_star.store.stacks import subset

Cells = dict[str, dict[str, str]]
"""By column and id."""
REVIEW_COLUMNS = ("review", "previous_label", "spot_check")
DROP_CHOICE = "(drop this image)"
_KINDS = {"confirmed": "confirmed", "changed": "changed", "dropped": "dropped", "drop": "dropped", "kept": "kept"}
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"\d+[-/.:]\d+.*|\d+[-. ]+[^\W\d]{3,4}\.?(-\d+)?|[^\W\d]{3,4}[-. ]+\d+|\d+%")


def with_marks(table: Path, listing: Listing, cells: Cells, from_a_run: bool) -> Listing:
    """With the decisions in its review column. A review column of other words is the user's own."""
    marks = cells.get("review", {})
    words = {mark.casefold() for mark in marks.values()}
    if not (
        from_a_run
        or "previous_label" in cells
        or any(get_close_matches(word, _KINDS, 1, 0.85) for word in words - {"kept"})
    ):
        return listing
    if unknown := [f"{mark!r} for {image}" for image, mark in marks.items() if mark.casefold() not in _KINDS]:
        raise CoresStarError(
            f"The review column of {table} holds {listed(unknown, 3)}. "
            "Write confirmed, changed, kept or dropped there, or nothing."
        )
    return _with_decisions(listing, {image: _KINDS[mark.casefold()] for image, mark in marks.items()}, cells)


def with_answers(listing: Listing, cells: Cells) -> Listing:
    """For Label Studio's export of a run's tasks, where every label is a decision."""
    kinds = {
        image: {DROP_CHOICE: "dropped", cells["previous_label"].get(image): "confirmed"}.get(label, "changed")
        for image, label in zip(listing.ids, listing.labels, strict=True)
        if label
    }
    labels = ["" if label == DROP_CHOICE else label for label in listing.labels]
    return _with_decisions(replace(listing, labels=labels, ballots={}), kinds, cells)


def _with_decisions(listing: Listing, kinds: dict[str, str], cells: Cells) -> Listing:
    previous, drawn = cells.get("previous_label", {}), cells.get("spot_check", {})
    decisions = {
        image: Decision(kinds[image], label, previous.get(image, ""), bool(truth(drawn.get(image, ""))))
        for image, label in zip(listing.ids, listing.labels, strict=True)
        if image in kinds
    }
    return replace(listing, decisions=decisions)


def choice_name(label: str) -> str:
    """A class as Label Studio is told it. XML has no way to write control characters."""
    return re.sub(r"[\x00-\x1f\ufffe\uffff]", lambda found: found[0].encode("unicode_escape").decode(), label)


def known_class(label: str, classes: Collection[str], place: str) -> str:
    """The class that a label stood for before a spreadsheet retyped it. Another word is a new class."""
    if not label or label in classes:
        return label

    def value(name: str) -> object:
        return float(name.replace(",", ".")) if _NUMBER.fullmatch(name) else choice_name(name).casefold()

    if len(alike := [name for name in classes if value(name) == value(label)]) == 1:
        return alike[0]
    if alike or _NUMBER.fullmatch(label) or _DATE_OR_TIME.fullmatch(label):
        raise CoresStarError(
            f"{place} has the label {label!r}, which is none of {listed(sorted(classes))}. A spreadsheet may have "
            "taken it for a number or a date. Format the column as text, and type the class again."
        )
    return label


def reviewed(listing: Listing, review: Listing, source: object, *, partial: bool = False) -> Listing:
    """`listing`, with the decisions and labels of another table about the same files, wherever those lie now.

    With `partial`, the review may well say nothing.
    """
    places = places_of(review, listing)
    given, classes = dict(zip(listing.ids, listing.labels, strict=True)), set(listing.labels) - {""}
    decisions, unmarked = {}, []
    for written, label in zip(review.ids, review.labels, strict=True):
        if (image := places.get(written)) is None:
            continue
        made = review.decisions.get(written)
        if not (made and made.kind == "dropped"):
            label = known_class(label, classes, f"The row of {written} in {source}")
        if made and (made.kind == "dropped" or (made.kind == "kept" and label in ("", given[image]))):
            decisions[image] = replace(made, label=given[image])
            continue
        if made:
            decisions[image] = _since(given[image], replace(made, label=label))
        elif label and label != tidy_label(given[image]):
            decisions[image] = Decision("changed", label, given[image])
            unmarked.append(image)
    lost = [written for written in review.decisions if written not in places]
    if not (decisions or partial or _about_the_test_set(review)):
        _refuse_as_foreign(lost, source)
    new = sorted({made.label for made in decisions.values()} - classes - {""})
    labels = [decisions[image].label if image in decisions else label for image, label in given.items()]
    holdout = frozenset(places[written] for written in review.holdout if written in places) or listing.holdout
    return replace(listing, labels=labels, decisions=listing.decisions | decisions, holdout=holdout).warning(
        *[f"{len(lost):,} decisions in {source} are skipped, as their images are not here: {listed(lost, 3)}."]
        * bool(lost),
        *[f"{len(unmarked):,} labels in {source} differ without a mark, and count as changed: {listed(unmarked, 3)}."]
        * bool(unmarked),
        *[f"{source} adds the classes {listed(list(map(repr, new)))}."] * bool(new),
    )


def _since(given: str, made: Decision) -> Decision:
    """A table that was marked by hand does not say what the label was."""
    return made if made.label == given else replace(made, kind="changed", previous=given)


def _about_the_test_set(review: Listing) -> bool:
    return bool(review.held_out and review.held_out.decisions)


def places_of(review: Listing, listing: Listing) -> dict[str, str]:
    """The image that each of the review's paths means."""
    known = set(listing.ids)
    same = {image: image for image in review.ids if image in known}
    whole_paths = {(listing.folder.absolute() / image).as_posix(): image for image in known - set(same)}
    matches = joined_by_ending([image for image in review.ids if image not in same], whole_paths)
    return same | {written: whole_paths[found[0]] for written, found in matches.items() if len(found) == 1}


def without_dropped(listing: Listing) -> Listing:
    dropped = {image for image, decision in listing.decisions.items() if decision.kind == "dropped"}
    return listing.where([image not in dropped for image in listing.ids]) if dropped else listing


def reviewed_by_position(data: TrainingData, review: Listing, source: object) -> TrainingData:
    """For CIFAR, the digits and arrays, whose ids are positions."""
    if not (review.decisions or _about_the_test_set(review)):
        _refuse_as_foreign([], source)
    if data.held_out and review.held_out:
        held, kept = _by_position(data.held_out, review.held_out, data.class_names, source)
        ids = [held.names[row] for row in kept] if len(kept) < len(held.labels) else held.ids
        data = replace(
            data, held_out=replace(held, images=subset(held.images, kept), labels=held.labels[kept], ids=ids)
        )
    data, kept = _by_position(data, review, data.class_names, source)
    return data.subset(kept)


def _by_position[Images: Reviewable](
    part: Images, review: Listing, class_names: list[str], source: object
) -> tuple[Images, np.ndarray]:
    """With the rows that are not dropped."""
    rows = {image: row for row, image in enumerate(part.names)}
    if lost := [image for image, made in review.decisions.items() if image not in rows and made.kind != "dropped"]:
        _refuse_as_foreign(lost, source)
    labels, kept, decisions = part.labels.copy(), np.ones(len(rows), bool), dict(review.decisions)
    for image, decision in review.decisions.items():
        if not decision.is_about_label:
            kept[[rows[image]] if image in rows else []] = decision.kind == "kept"
            continue
        label = known_class(decision.label, class_names, f"The row of {image} in {source}")
        if label not in class_names:
            raise CoresStarError(f"{source} has the label {label!r}. Use {listed(class_names)}.")
        decisions[image] = _since([*class_names, ""][labels[rows[image]]], replace(decision, label=label))
        labels[rows[image]] = class_names.index(label)
    return replace(part, labels=labels, decisions=decisions), kept.nonzero()[0]


def _refuse_as_foreign(lost: list[str], source: object) -> None:
    if not lost:
        raise CoresStarError(f"{source} holds no decisions. Export them from a report, or add a review column.")
    raise CoresStarError(
        f"{source} is about images that are not in this data: {listed(lost, 3)}. Use the data that was reviewed."
    )
