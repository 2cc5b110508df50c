"""Predictions for image files, from an exported model alone."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cores_star.cells import write_csv
from cores_star.console import progress, say
from cores_star.data.decoding import decode, in_parallel
from cores_star.data.listing import Listing, list_images, locate
from cores_star.data.own_images import report_problems
from cores_star.data.spreadsheets import TABLE_SUFFIXES
from cores_star.data.table import read_table
from cores_star.engine.runtime import has_gpu
from cores_star.engine.views import evaluation_batch
from cores_star.errors import CoresStarError
from cores_star.models.classifier import Classifier, load_model

_LUMA = np.array([0.299, 0.587, 0.114])


def predict_files(run: Path, images: Path, out: Path, path_column: str | None, skip_unreadable: bool) -> None:
    listing = _list(images, path_column)
    paths = [locate(listing.folder, image) for image in listing.ids]
    missing = [f"{image}: missing" for image, path in zip(listing.ids, paths, strict=True) if not path.is_file()]
    if not skip_unreadable:
        report_problems(missing, False, "--skip_unreadable")
    classifier = load_model(run)
    problems: list[str] = []
    rows = list(_predictions(classifier, _readable(classifier, listing.ids, paths, problems)))
    report_problems(problems, skip_unreadable, "--skip_unreadable")
    write_csv(out, ("id", "predicted_label", "confidence"), rows)
    say(f"Wrote {len(rows):,} predictions to {out}")


def _list(images: Path, path_column: str | None) -> Listing:
    if images.is_dir():
        return Listing(images, list_images(images), [])
    if not images.is_file():
        raise CoresStarError(f"{images} does not exist. Pass an image, a folder of images or a table of paths.")
    if images.suffix.lower() in TABLE_SUFFIXES:
        return read_table(images, path_column, None, labelled=False)
    return Listing(images.parent, [images.name], [])


def _readable(
    classifier: Classifier, ids: list[str], paths: list[Path], problems: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    channels, height, width = classifier.image_shape
    decoded = progress(in_parallel(lambda path: decode(path, height, width), paths), "Predicting", len(paths), "image")
    for image, pixels in zip(ids, decoded, strict=True):
        if isinstance(pixels, str):
            problems.append(f"{image}: {pixels}")
        else:
            yield image, pixels if channels == 3 else np.tensordot(_LUMA, pixels, 1).round().astype(np.uint8)[None]


@torch.no_grad()
def _predictions(classifier: Classifier, images: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[str, str, str]]:
    device = torch.accelerator.current_accelerator() if has_gpu() else "cpu"
    classifier.to(device)
    while batch := list(islice(images, evaluation_batch(*classifier.image_shape[1:]))):
        ids, pixels = zip(*batch, strict=True)
        confidences, labels = classifier(torch.from_numpy(np.stack(pixels)).to(device)).softmax(1).max(1)
        for image, label, confidence in zip(ids, labels.tolist(), confidences.tolist(), strict=True):
            yield image, classifier.class_names[label], f"{confidence:.4f}"
