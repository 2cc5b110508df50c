"""A run's images without their faults. Each is written, or counted as left out with the reason."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cores_star.commands.class_folders import COLUMNS, write_class_folders
from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.decisions import known_class, places_of, reviewed
from cores_star.data.listing import Listing, locate
from cores_star.data.own_images import describe_left_out
from cores_star.data.parts import HOLDOUT
from cores_star.data.reading.containers import exists
from cores_star.data.sources.table import read_review
from cores_star.data.sources.table_images import joined
from cores_star.store.cells import truth, write_csv
from cores_star.store.run_folder import RunFolder

_FINDINGS = ("flagged", "suggested_label", "folder")
_REMEDY = "Pass the folder of a finished run on your own images."


@dataclass(frozen=True, kw_only=True)
class Choices:
    review: Path | None
    flagged: str
    faults: Sequence[str]
    images: Path | None
    encoding: str | None


def clean(run: Path, out: Path, choices: Choices) -> None:
    if out.exists():
        raise CoresStarError(f"{out} exists already. Choose another --out.")
    folder = RunFolder(run)
    with reading(folder.metrics, "metrics file", _REMEDY):
        metrics = json.loads(folder.metrics.read_bytes())
    classes, left_out = list(metrics["classes"]), Counter[str](metrics.get("left_out", {}))
    listing = _findings(folder, classes, choices)
    listing = _with_held_out(listing, folder, metrics, classes, left_out, choices)
    if choices.review:
        listing = reviewed(listing, read_review(choices.review, choices.encoding), choices.review)
    for warning in listing.warnings:
        warn(warning)
    listing = joined(replace(listing, folder=choices.images or listing.folder), loosely=choices.images is not None)

    kept, gone = [], []
    for image, given in zip(listing.ids, listing.labels, strict=True):
        label, reason = _fate(listing, image, given, classes, choices)
        if not reason and not exists(path := locate(listing.folder, image).absolute()):
            gone.append(image)
            reason = "missing"
        if reason:
            left_out[reason] += 1
        else:
            made = listing.decisions.get(image)
            mark = "" if made is None else "confirmed" if made.is_about_label else made.kind
            kept.append((path, label, mark, HOLDOUT if image in listing.holdout else "train"))
    if len(gone) > len(kept):
        raise CoresStarError(
            f"{len(gone):,} images, such as {gone[0]}, are not in {listing.folder}. If they have moved, name their "
            "folder with --data.images."
        )
    if gone:
        warn(f"{len(gone):,} images are gone: {listed(gone, 3)}.")
    if out.suffix.lower() == ".csv":
        write_csv(out, COLUMNS, kept)
    else:
        write_class_folders(out, kept)
    say(f"Wrote {len(kept):,} images to {out}. Left out: {describe_left_out(dict(left_out.most_common()))}.")
    if "spare_copy" not in choices.faults and (spare := metrics["audit"].get("spare_copies")):
        say(f"{spare:,} images look like spare copies. To leave those out too, add spare_copy to --drop.")


def _findings(folder: RunFolder, classes: list[str], choices: Choices) -> Listing:
    """The training images as they were trained on, with whatever a person has since written into the run's table."""
    audit = read_review(folder.image_issues, choices.encoding, tuple(choices.faults))
    issues = read_review(folder.label_issues, choices.encoding, _FINDINGS)
    if not issues.cells["folder"]:
        raise CoresStarError(f"The images of {folder.path} are no files. {_REMEDY}")
    labels = [
        known_class(label, classes, f"The row of {image} in {folder.image_issues}")
        for image, label in zip(audit.ids, audit.labels, strict=True)
    ]
    trained = replace(audit, folder=issues.folder, labels=labels)
    issues = issues.renamed(places_of(issues, trained))
    if rowless := sorted(set(trained.ids) - set(issues.ids)):
        warn(f"{len(rowless):,} images have no row in {folder.label_issues}, so are not flagged: {listed(rowless, 3)}.")
    trained = replace(trained, cells=audit.cells | issues.cells)
    return reviewed(trained, issues, folder.label_issues, partial=True)


def _with_held_out(
    listing: Listing, folder: RunFolder, metrics: dict, classes: list[str], left_out: Counter[str], choices: Choices
) -> Listing:
    """A holdout was cut from the same set, and goes back into it, marked as such. A test set stays apart."""
    if not folder.held_out_issues.exists():
        if "validation_accuracy" in metrics:
            warn(
                "This run is from before held-out images were listed, so those are missing. Run it again to have them."
            )
        return listing
    held = read_review(folder.held_out_issues, choices.encoding, _FINDINGS)
    if "validation_accuracy" not in metrics:
        left_out["in the test set"] += len(held.ids)
        return listing
    labels = [known_class(label, classes, f"A row of {folder.held_out_issues}") for label in held.labels]
    cells = {name: values | held.cells.get(name, {}) for name, values in listing.cells.items()}
    whole = replace(listing, ids=listing.ids + held.ids, labels=listing.labels + labels, cells=cells)
    return replace(whole, decisions=listing.decisions | held.decisions, holdout=frozenset(held.ids))


def _fate(listing: Listing, image: str, label: str, classes: list[str], choices: Choices) -> tuple[str, str | None]:
    """An image's label, and the reason to leave it out if there is one."""

    def marked(column: str) -> bool:
        if (found := truth(text := listing.cells[column].get(image, ""))) is None:
            raise CoresStarError(f"The column {column} holds {text!r} for {image}. Write true or false there.")
        return found

    if (decision := listing.decisions.get(image)) and decision.kind != "kept":
        return label, "dropped in a review" if decision.kind == "dropped" else None
    if not decision and (fault := next(filter(marked, choices.faults), None)):
        return label, fault
    # Without the labels that the model disputes, a holdout would flatter the next one.
    if choices.flagged == "keep" or image in listing.holdout or not marked("flagged"):
        return label, None
    if choices.flagged == "drop":
        return label, "flagged"
    return known_class(listing.cells["suggested_label"].get(image, ""), classes, f"The suggestion for {image}"), None
