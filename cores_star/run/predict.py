"""Predictions for image files, from an exported model alone."""

from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cores_star.common.console import progress, say
from cores_star.common.errors import CoresStarError
from cores_star.common.threads import in_parallel
from cores_star.data.listing import Listing, list_images, locate
from cores_star.data.own_images import report_problems
from cores_star.data.reading.decoding import decode
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import read_table
from cores_star.engine.runtime import has_gpu
from cores_star.engine.views import evaluation_batch
from cores_star.models.classifier import load_model
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv

_LUMA = np.array([0.299, 0.587, 0.114])


@torch.no_grad()
def predict_files(run: Path, images: Path, out: Path, path_column: str | None, skip_unreadable: bool) -> None:
    listing = _list(images, path_column)
    for note in listing.notes:
        say(note)
    paths = [locate(listing.folder, image) for image in listing.ids]
    missing = [f"{image}: missing" for image, path in zip(listing.ids, paths, strict=True) if not path.is_file()]
    if not skip_unreadable:
        report_problems(missing, False, "--skip_unreadable")
    classifier = load_model(run)
    channels, height, width = classifier.image_shape
    device = torch.accelerator.current_accelerator() if has_gpu() else "cpu"
    classifier.to(device)
    decoded = progress(
        in_parallel(
            lambda path: decode(path, height, width, classifier.spec.fit, classifier.spec.pixel_range), paths, None
        ),
        "Predicting",
        len(paths),
        "image",
    )
    results, rows, problems = zip(listing.ids, decoded, strict=True), [], []
    while batch := list(islice(results, evaluation_batch(height, width))):
        problems += [f"{image}: {pixels}" for image, pixels in batch if isinstance(pixels, str)]
        if readable := {image: pixels[0] for image, pixels in batch if not isinstance(pixels, str)}:
            pixels = np.stack(list(readable.values()))
            if channels == 1:
                pixels = np.tensordot(_LUMA, pixels, (0, 1)).round().astype(np.uint8)[:, None]
            confidences, labels = classifier(torch.from_numpy(pixels).to(device)).softmax(1).max(1)
            for image, label, confidence in zip(readable, labels.tolist(), confidences.tolist(), strict=True):
                rows.append((image, classifier.class_names[label], f"{confidence:.4f}"))
    report_problems(problems, skip_unreadable, "--skip_unreadable")
    write_csv(out, ("id", "predicted_label", "confidence"), rows)
    say(f"Wrote {len(rows):,} predictions to {out}")


def _list(images: Path, path_column: str | None) -> Listing:
    if images.is_dir():
        return list_images(images)
    if not images.is_file():
        raise CoresStarError(f"{images} does not exist. Pass an image, a folder of images or a table of paths.")
    if images.suffix.lower() in TABLE_SUFFIXES:
        return read_table(images, DataConfig(path_column=path_column), labelled=False)
    return Listing(images.parent, [images.name], [])
