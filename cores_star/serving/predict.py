"""Predictions for image files, from an exported model alone."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from cores_star.common.console import progress, say, warn
from cores_star.common.errors import CoresStarError
from cores_star.common.threads import default_threads, in_parallel
from cores_star.data.listing import Listing, list_images, locate
from cores_star.data.own_images import measured_range, report_problems
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import Picture, decode
from cores_star.data.reading.depth import PixelRange, parse_range
from cores_star.data.reading.spreadsheets import TABLE_SUFFIXES
from cores_star.data.sources.table import read_table
from cores_star.engine.runtime import has_gpu
from cores_star.engine.views import evaluation_batch
from cores_star.models.classifier import Classifier, ModelSpec, load_model
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv

_LUMA = np.array([0.299, 0.587, 0.114])


def predict_files(
    run: Path, images: Path, out: Path, settings: DataConfig, top_k: int, probabilities: bool, threads: int | None
) -> None:
    torch.set_num_threads(threads or default_threads())
    listing = _list(images, settings)
    for note in listing.notes:
        say(note)
    classifier = load_model(run)
    names, top_k, written = classifier.class_names, min(top_k, len(classifier.class_names)), 0
    header = ["id", "predicted_label", "confidence"]
    header += [f"{column}_{rank}" for rank in range(2, top_k + 1) for column in ("label", "confidence")]
    header += [f"probability_{name}" for name in names if probabilities]

    def rows() -> Iterator[list[str]]:
        nonlocal written
        for row, values in probabilities_of(classifier, listing, settings, "--skip_unreadable"):
            written, best = written + 1, (-values).argsort(stable=True)[:top_k]
            ranked = [cell for label in best for cell in (names[label], f"{values[label]:.4f}")]
            yield [listing.ids[row], *ranked, *(f"{value:.6f}" for value in values if probabilities)]

    write_csv(out, header, rows())
    say(f"Wrote {written:,} predictions to {out}")


@torch.no_grad()
def probabilities_of(
    classifier: Classifier, listing: Listing, settings: DataConfig, flag: str
) -> Iterator[tuple[int, np.ndarray]]:
    """Each readable image's row and probabilities. The others are an error at the end, unless they are skipped."""
    skip, threads = settings.skip_unreadable, torch.get_num_threads()
    if not skip:
        missing = [f"{image}: missing" for image in listing.ids if not exists(locate(listing.folder, image))]
        report_problems(missing, False, flag)
    (channels, height, width), spec = classifier.image_shape, classifier.spec
    device = torch.device((has_gpu() and torch.accelerator.current_accelerator()) or "cpu")
    classifier.to(device)
    pixel_range = _pixel_range(spec, listing, settings.pixel_range)

    def read(image: str) -> Picture | str:
        return decode(locate(listing.folder, image), height, width, spec.fit, pixel_range)

    results = enumerate(progress(in_parallel(read, listing.ids, threads), "Predicting", len(listing.ids), "image"))
    problems = []
    while batch := list(islice(results, evaluation_batch(height, width, device))):
        problems += [f"{listing.ids[row]}: {found}" for row, found in batch if isinstance(found, str)]
        if readable := {row: found[0] for row, found in batch if not isinstance(found, str)}:
            pixels = np.stack(list(readable.values()))
            if channels == 1:
                pixels = np.tensordot(_LUMA, pixels, (0, 1)).round().astype(np.uint8)[:, None]
            values = classifier(torch.from_numpy(pixels).to(device)).softmax(1).cpu().numpy()
            yield from zip(readable, values, strict=True)
    report_problems(problems, skip, flag)


def _pixel_range(spec: ModelSpec, listing: Listing, chosen: str | None) -> PixelRange:
    if chosen:
        return parse_range(chosen)
    if (
        spec.pixel_range is None
        and (found := measured_range(listing, listing.ids, None))
        and found[1] not in (1, 65535)
    ):
        warn(
            f"The model knows no range for images of over 8 bits, and these only reach {found[1]:g}, so they will "
            f"look dark. If that is white, add --data.pixel_range={found[0]:g}:{found[1]:g}."
        )
    return spec.pixel_range


def _list(images: Path, settings: DataConfig) -> Listing:
    if images.is_dir():
        if not (listing := list_images(images)).ids:
            raise CoresStarError(f"{images} holds no images. Expected JPEG, PNG or another format that Pillow reads.")
        return listing
    if not images.is_file():
        raise CoresStarError(f"{images} does not exist. Pass an image, a folder of images or a table of paths.")
    if images.suffix.lower() in TABLE_SUFFIXES:
        return read_table(images, settings, labelled=False)
    return Listing(images.parent, [images.name], [])
