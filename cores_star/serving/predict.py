"""Predictions for image files, from an exported model alone."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import torch

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError
from cores_star.common.threads import default_threads
from cores_star.data.listing import Listing, list_images, no_images
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import read_table
from cores_star.models.classifier import load_model
from cores_star.models.operating_point import TO_A_PERSON
from cores_star.serving.answers import Answers, answers_of
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv


def predict_files(
    run: Path, images: Path, out: Path, settings: DataConfig, top_k: int, probabilities: bool, threads: int | None
) -> None:
    torch.set_num_threads(threads or default_threads())
    listing = _list(images, settings)
    for note in listing.notes:
        say(note)
    classifier = load_model(run)
    spec, names, top_k = classifier.spec, classifier.class_names, min(top_k, len(classifier.class_names))
    header = ["id", "predicted_label", "confidence"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    header += [f"probability_{name}" for name in names if probabilities]
    header += ["decision"] * bool(spec.operating_point) + ["unfamiliar"] * (spec.least_likeness is not None)
    counts = Counter[str]()

    def cells(found: Answers, place: int) -> Iterator[str]:
        values = found.probabilities[place]
        yield listing.ids[found.rows[place]]
        for label in (-values).argsort(stable=True)[:top_k]:
            yield from (names[label], f"{values[label]:.4f}")
        yield from (f"{value:.6f}" for value in values if probabilities)
        if found.decided is not None:
            counts["left to a person, with an empty decision"] += int(found.decided[place] == TO_A_PERSON)
            yield [*names, ""][found.decided[place]]
        if found.unfamiliar is not None:
            counts["unfamiliar: like nothing that the model was trained on"] += int(found.unfamiliar[place])
            yield "true" if found.unfamiliar[place] else "false"

    def rows() -> Iterator[list[str]]:
        for found in answers_of(classifier, listing, settings, "--skip_unreadable"):
            counts[""] += len(found.rows)
            yield from (list(cells(found, place)) for place in range(len(found.rows)))

    write_csv(out, header, rows())
    say(f"Wrote {counts.pop('', 0):,} predictions to {out}")
    for kind, count in (+counts).items():
        say(f"{count:,} of them {'is' if count == 1 else 'are'} {kind}.")


def _list(images: Path, settings: DataConfig) -> Listing:
    if images.is_dir():
        if not (listing := list_images(images)).ids:
            raise no_images(images)
        return listing
    if not images.is_file():
        raise CoresStarError(f"{images} does not exist. Pass an image, a folder of images or a table of paths.")
    if images.suffix.lower() in TABLE_SUFFIXES:
        return read_table(images, settings, labelled=False)
    return Listing(images.parent, [images.name], [])
