"""A model's answers for image files."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from cores_star.common.console import progress, warn
from cores_star.common.threads import in_parallel
from cores_star.data.listing import Listing, locate
from cores_star.data.own_images import report_problems, sample_of
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import Picture
from cores_star.data.reading.depth import PixelRange, parse_range
from cores_star.data.reading.picture import Reading
from cores_star.data.reading.survey import range_of_files
from cores_star.engine.evaluation import last_features
from cores_star.engine.runtime import has_gpu
from cores_star.engine.views import evaluation_batch
from cores_star.models.classifier import Classifier, ModelSpec
from cores_star.settings.config import DataConfig


@dataclass(frozen=True, kw_only=True)
class Answers:
    """For a batch of images."""

    rows: list[int]
    probabilities: np.ndarray
    decided: np.ndarray | None
    unfamiliar: np.ndarray | None
    """Those two if the model has an operating point, and can tell."""
    features: np.ndarray | None
    """For the rule, if they were asked for."""


@torch.no_grad()
def answers_of(
    classifier: Classifier, listing: Listing, settings: DataConfig, flag: str, judged_by: Classifier | None = None
) -> Iterator[Answers]:
    """Unreadable images are an error at the end, unless they are skipped. `judged_by` gives the features."""
    device = torch.device((has_gpu() and torch.accelerator.current_accelerator()) or "cpu")
    classifier.to(device)
    point = classifier.spec.operating_point
    for rows, pixels in _batches(classifier.spec, listing, settings, flag, device):
        encoded, features = classifier.encode(pixels), None
        probabilities = classifier.classify(classifier.projection(encoded)).softmax(1).cpu()
        unfamiliar = classifier.unfamiliar(encoded)
        if judged_by is not None:
            features = _features(judged_by.to(device), encoded if judged_by is classifier else judged_by.encode(pixels))
        yield Answers(
            rows=rows,
            probabilities=probabilities.numpy(),
            decided=point.decide(probabilities).numpy() if point else None,
            unfamiliar=None if unfamiliar is None else unfamiliar.cpu().numpy(),
            features=features,
        )


def _features(classifier: Classifier, encoded: Tensor) -> np.ndarray:
    if classifier.spec.frozen:
        return classifier.sieve_features(encoded).cpu().numpy()
    return last_features(classifier.network, encoded, len(classifier.class_names)).cpu().numpy()


def _batches(
    spec: ModelSpec, listing: Listing, settings: DataConfig, flag: str, device: torch.device
) -> Iterator[tuple[list[int], Tensor]]:
    skip, threads = settings.skip_unreadable, torch.get_num_threads()
    if not skip:
        missing = [f"{image}: missing" for image in listing.ids if not exists(locate(listing.folder, image))]
        report_problems(missing, False, flag)
    _, height, width = spec.image_shape
    pixel_range = _pixel_range(spec, listing, settings.pixel_range)
    reading = Reading(pixel_range, settings.pages or spec.pages, settings.alpha or spec.alpha)

    def read(image: str) -> Picture | str:
        return spec.pixels_of(locate(listing.folder, image), reading)

    results = enumerate(progress(in_parallel(read, listing.ids, threads), "Predicting", len(listing.ids), "image"))
    problems = []
    while batch := list(islice(results, evaluation_batch(height, width, device))):
        problems += [f"{listing.ids[row]}: {found}" for row, found in batch if isinstance(found, str)]
        if readable := {row: found[0] for row, found in batch if not isinstance(found, str)}:
            pixels = np.stack(list(readable.values()))
            yield list(readable), torch.from_numpy(pixels).to(device)
    report_problems(problems, skip, flag)


def _pixel_range(spec: ModelSpec, listing: Listing, chosen: str | None) -> PixelRange:
    if chosen:
        return parse_range(chosen)
    if (
        spec.pixel_range is None
        and (found := range_of_files(sample_of(listing, listing.ids), None))
        and found[1] not in (1, 65535)
    ):
        warn(
            f"The model knows no range for images of over 8 bits, and these only reach {found[1]:g}, so they will "
            f"look dark. If that is white, add --data.pixel_range={found[0]:g}:{found[1]:g}."
        )
    return spec.pixel_range
