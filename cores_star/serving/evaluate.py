"""An exported model's figures on labelled image files."""

import json
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import precision_recall_fscore_support

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.files import atomic_write, write_bytes
from cores_star.data.dataset import seeded_subset
from cores_star.data.decisions import without_dropped
from cores_star.data.listing import Listing
from cores_star.data.own_images import tell
from cores_star.data.sources.registry import list_source
from cores_star.models.classifier import load_model
from cores_star.serving.predict import probabilities_of
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv

FORMAT_VERSION = 1
_PRINTED, _MOST_NAMED, _MOST_COUNTED = 40, 100, 25


def evaluate(run: Path, images: Path, out: Path, settings: DataConfig) -> None:
    classifier, listing = load_model(run), _labelled(images, settings)
    names = classifier.class_names
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := sorted(set(listing.labels) - set(numbers)):
        raise CoresStarError(
            f"{images} has classes that the model lacks: {listed(list(map(repr, unknown)))}. "
            "Leave them out with --data.unknown."
        )
    out.mkdir(parents=True, exist_ok=True)
    found = probabilities_of(classifier, listing, settings, "--data.skip_unreadable")
    if not (rows := [(numbers[listing.labels[row]], values.argmax(), values.max()) for row, values in found]):
        raise CoresStarError(f"No labelled image in {images} can be read. Check it with: cores-star inspect")
    labels, predicted, confidence = map(np.array, zip(*rows, strict=True))
    confusion = np.zeros((len(names),) * 2, np.int32)
    np.add.at(confusion, (labels, predicted), 1)
    precision, recall, f1, sizes = precision_recall_fscore_support(
        labels, predicted, labels=range(len(names)), zero_division=0
    )
    gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - (labels == predicted))
    figures = {
        "accuracy": float((labels == predicted).mean()),
        "balanced_accuracy": float(recall[sizes > 0].mean()),
        "mean_confidence": float(confidence.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(labels)),
    }
    header = ("class", "images", "precision", "recall", "f1")
    table = [
        (names[k], int(sizes[k]), *(f"{values[k]:.3f}" for values in (precision, recall, f1)))
        for k in f1.argsort(stable=True)
        if sizes[k]
    ]
    write_csv(out / "per_class.csv", header, table)
    write_csv(
        out / "confusion.csv", ("label", *names), ((name, *row) for name, row in zip(names, confusion, strict=True))
    )
    _plot(out / "confusion.png", confusion, names)
    record = {"format_version": FORMAT_VERSION, "images": len(labels)} | figures
    write_bytes(out / "evaluation.json", json.dumps(record, indent=2).encode() + b"\n")
    lines = ["".join(f"{cell:>10}" for cell in cells) + f"  {name}" for name, *cells in (header, *table)]
    say(listed(lines, _PRINTED + 1, "\n"))
    say(", ".join(f"{name.replace('_', ' ')} {value:.2%}" for name, value in figures.items()).capitalize())
    say(f"Wrote {out / 'per_class.csv'}, confusion.csv, confusion.png and evaluation.json")


def _labelled(images: Path, settings: DataConfig) -> Listing:
    listing = list_source(images, "evaluate", settings)[1]
    tell(listing.notes, listing.warnings)
    if listing.held_out:
        say(f"Scoring the held-out part of {images}.")
    listing = without_dropped(listing.held_out or listing)
    listing = listing.where([bool(label) for label in listing.labels])
    chosen = np.isin(np.arange(len(listing.ids)), seeded_subset(len(listing.ids), settings.limit, settings.seed or 0))
    return listing.where(chosen.tolist())


def _plot(path: Path, confusion: np.ndarray, names: list[str]) -> None:
    side = min(4 + 0.25 * len(names), 18)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes, shares = figure.subplots(), confusion / confusion.sum(1, keepdims=True).clip(min=1)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the label's images", shrink=0.6)
    axes.set(xlabel="predicted", ylabel="label")
    if len(names) <= _MOST_NAMED:
        short = [name[:30] for name in names]
        axes.set_xticks(range(len(names)), short, rotation=90, parse_math=False, fontsize=8)
        axes.set_yticks(range(len(names)), short, parse_math=False, fontsize=8)
    for row, column in zip(*confusion.nonzero(), strict=True) if len(names) <= _MOST_COUNTED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, confusion[row, column], ha="center", va="center", color=colour, fontsize=8)
    with atomic_write(path) as file, warnings.catch_warnings(action="ignore"):  # the font may lack a name's letters
        figure.savefig(file, format="png", dpi=100)
