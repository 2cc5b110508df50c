"""An exported model's figures on labelled image files."""

import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import precision_recall_fscore_support

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.files import write_bytes
from cores_star.common.threads import default_threads
from cores_star.data.dataset import before_review, seeded_subset
from cores_star.data.decisions import without_dropped
from cores_star.data.listing import Listing
from cores_star.data.own_images import tell
from cores_star.data.sources.registry import list_source
from cores_star.labels.groups import numbered_groups
from cores_star.labels.rates import Rate, rate_of
from cores_star.models.classifier import Classifier, load_model
from cores_star.noise_model.fitted_model import FittedNoiseModel, load_noise_model
from cores_star.report.decision_rates import decision_rates
from cores_star.serving.answers import answers_of
from cores_star.serving.confusion_plot import plot_confusion
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv
from cores_star.store.issue_table import write_issues
from cores_star.store.run_folder import RunFolder

FORMAT_VERSION = 1
_PRINTED = 40


def evaluate(run: Path, images: Path, out: Path, settings: DataConfig, threads: int | None) -> None:
    torch.set_num_threads(threads or default_threads())
    classifier, listing = load_model(run), _labelled(images, settings)
    names = classifier.class_names
    numbers = {name: number for number, name in enumerate(names)}
    if unknown := sorted(set(listing.labels) - set(numbers)):
        raise CoresStarError(
            f"{images} has classes that the model lacks: {listed(list(map(repr, unknown)))}. "
            "Leave them out with --data.unknown."
        )
    out.mkdir(parents=True, exist_ok=True)
    judge, judged_by = _judge_of(run, classifier)
    rows: list[int] = []
    parts = defaultdict[str, list](list)
    for found in answers_of(classifier, listing, settings, "--data.skip_unreadable", judged_by):
        rows += found.rows
        kept = {"predicted": found.probabilities.argmax(1), "confidence": found.probabilities.max(1)}
        for name, values in (kept | {"decided": found.decided, "features": found.features}).items():
            parts[name].append(values)
    if not rows:
        raise CoresStarError(f"No labelled image in {images} can be read. Check it with: cores-star inspect")
    ids, labels = [listing.ids[row] for row in rows], np.array([numbers[listing.labels[row]] for row in rows])
    predicted, confidence = np.concatenate(parts["predicted"]), np.concatenate(parts["confidence"])
    group_names = listing.group_names(ids)
    groups = np.arange(len(ids)) if group_names is None else numbered_groups(group_names)

    def rate(hits: np.ndarray, among: np.ndarray) -> Rate | None:
        return rate_of(hits[among], groups[among])

    rates = {"accuracy": rate(labels == predicted, labels >= 0)}
    if point := classifier.spec.operating_point:
        rates |= decision_rates(point, np.concatenate(parts["decided"]), labels, names, rate)
    confusion = np.zeros((len(names),) * 2, np.int32)
    np.add.at(confusion, (labels, predicted), 1)
    precision, recall, f1, sizes = precision_recall_fscore_support(
        labels, predicted, labels=range(len(names)), average=None, zero_division=0
    )
    gaps = np.bincount((10 * confidence).astype(int).clip(max=9), confidence - (labels == predicted))
    figures = {
        "accuracy": float((labels == predicted).mean()),
        "balanced_accuracy": float(recall[sizes > 0].mean()),
        "mean_confidence": float(confidence.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(labels)),
    }
    header = ("class", "images", "precision", "recall", "f1", "recall_low", "recall_high")
    table = [
        (names[k], int(sizes[k]), *(f"{value:.3f}" for value in (precision[k], hit.value, f1[k], hit.low, hit.high)))
        for k in f1.argsort(stable=True)
        if (hit := rate(labels == predicted, labels == k))
    ]
    write_csv(out / "per_class.csv", header, table)
    write_csv(
        out / "confusion.csv", ("label", *names), ((name, *row) for name, row in zip(names, confusion, strict=True))
    )
    plot_confusion(out / "confusion.png", confusion, names)
    record: dict[str, object] = {"format_version": FORMAT_VERSION, "images": len(labels), **figures}
    record |= {"rates": {title: asdict(value) for title, value in rates.items() if value}}
    write_bytes(out / "evaluation.json", json.dumps(record, indent=2).encode() + b"\n")
    lines = ["".join(f"{cell:>12}" for cell in cells) + f"  {name}" for name, *cells in (header, *table)]
    say(listed(lines, _PRINTED + 1, "\n"))
    say(", ".join(f"{name.replace('_', ' ')} {value:.2%}" for name, value in figures.items()).capitalize())
    say("With 95% intervals: " + "; ".join(f"{title}: {value}" for title, value in rates.items()))
    say(f"Wrote {out / 'per_class.csv'}, confusion.csv, confusion.png and evaluation.json")
    if judge is None:
        (out / "evaluation_issues.csv").unlink(missing_ok=True)  # it would be another model's
        say("The labels are not judged: that takes a run's folder with its rule.safetensors.")
        return
    decided = {
        row: made for row, image in enumerate(ids) if (made := listing.decisions.get(image)) and made.is_about_label
    }
    trusted, features = np.isin(np.arange(len(ids)), list(decided)), np.concatenate(parts["features"])
    first_labels = before_review(labels, decided, names)
    posterior = judge.refitted(features, first_labels).posterior(features, labels).trusting(trusted)
    write_issues(out / "evaluation_issues.csv", posterior, ids, names, trusted, listing.folder)
    say(f"{int(posterior.flagged.sum()):,} of these labels look wrong: see {out / 'evaluation_issues.csv'}")


def _judge_of(run: Path, classifier: Classifier) -> tuple[FittedNoiseModel | None, Classifier | None]:
    """The run's rule, and the model whose features it reads."""
    folder = RunFolder(run if run.is_dir() else run.parent)
    if not (folder.rule.exists() and run in (folder.path, folder.model)):
        return None, None
    return load_noise_model(folder.rule), load_model(
        folder.frozen_model
    ) if folder.frozen_model.exists() else classifier


def _labelled(images: Path, settings: DataConfig) -> Listing:
    listing = list_source(images, "evaluate", settings)[1]
    tell(listing.notes, listing.warnings)
    if listing.held_out:
        say(f"Scoring the held-out part of {images}.")
    listing = without_dropped(listing.held_out or listing)
    listing = listing.where([bool(label) for label in listing.labels])
    chosen = np.isin(np.arange(len(listing.ids)), seeded_subset(len(listing.ids), settings.limit, settings.seed or 0))
    return listing.where(chosen.tolist())
