"""Predictions for image files, from an exported model alone."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cores_star.common.console import progress, say
from cores_star.common.errors import CoresStarError
from cores_star.common.threads import in_parallel
from cores_star.data.listing import Listing, list_images, locate
from cores_star.data.own_images import report_problems
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import Picture, decode
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import read_table
from cores_star.engine.runtime import has_gpu
from cores_star.engine.views import evaluation_batch
from cores_star.models.classifier import Classifier, load_model
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv

_LUMA = np.array([0.299, 0.587, 0.114])


def predict_files(
    run: Path,
    images: Path,
    out: Path,
    path_column: str | None,
    skip_unreadable: bool,
    top_k: int = 1,
    probabilities: bool = False,
) -> None:
    listing = _list(images, path_column)
    for note in listing.notes:
        say(note)
    classifier = load_model(run)
    names, top_k, written = classifier.class_names, min(top_k, len(classifier.class_names)), 0
    header = ["id", "predicted_label", "confidence"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    header += [f"probability_{name}" for name in names if probabilities]

    def rows() -> Iterator[list[str]]:
        nonlocal written
        for row, values in probabilities_of(classifier, listing, skip_unreadable, "--skip_unreadable"):
            written, best = written + 1, (-values).argsort(stable=True)[:top_k]
            ranked = [cell for label in best for cell in (names[label], f"{values[label]:.4f}")]
            yield [listing.ids[row], *ranked, *(f"{value:.6f}" for value in values if probabilities)]

    write_csv(out, header, rows())
    say(f"Wrote {written:,} predictions to {out}")


@torch.no_grad()
def probabilities_of(
    classifier: Classifier, listing: Listing, skip: bool, flag: str
) -> Iterator[tuple[int, np.ndarray]]:
    """Each readable image's row and probabilities. The others are an error at the end, unless they are skipped."""
    if not skip:
        missing = [f"{image}: missing" for image in listing.ids if not exists(locate(listing.folder, image))]
        report_problems(missing, False, flag)
    (channels, height, width), spec = classifier.image_shape, classifier.spec
    device = torch.accelerator.current_accelerator() if has_gpu() else "cpu"
    classifier.to(device)

    def read(image: str) -> Picture | str:
        return decode(locate(listing.folder, image), height, width, spec.fit, spec.pixel_range)

    results = enumerate(progress(in_parallel(read, listing.ids, None), "Predicting", len(listing.ids), "image"))
    problems = []
    while batch := list(islice(results, evaluation_batch(height, width))):
        problems += [f"{listing.ids[row]}: {found}" for row, found in batch if isinstance(found, str)]
        if readable := {row: found[0] for row, found in batch if not isinstance(found, str)}:
            pixels = np.stack(list(readable.values()))
            if channels == 1:
                pixels = np.tensordot(_LUMA, pixels, (0, 1)).round().astype(np.uint8)[:, None]
            values = classifier(torch.from_numpy(pixels).to(device)).softmax(1).cpu().numpy()
            yield from zip(readable, values, strict=True)
    report_problems(problems, skip, flag)


def _list(images: Path, path_column: str | None) -> Listing:
    if images.is_dir():
        return list_images(images)
    if not images.is_file():
        raise CoresStarError(f"{images} does not exist. Pass an image, a folder of images or a table of paths.")
    if images.suffix.lower() in TABLE_SUFFIXES:
        return read_table(images, DataConfig(path_column=path_column), labelled=False)
    return Listing(images.parent, [images.name], [])
