"""From the data settings to the data that is trained on: source, labels, noise and subset."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cores_star.common.errors import CoresStarError, look_up
from cores_star.common.files import cache_folder
from cores_star.data.dataset import TrainingData, check_limits, seeded_subset
from cores_star.data.decisions import reviewed_by_position
from cores_star.data.noise import corrupt
from cores_star.data.own_images import Settle, load_own_images
from cores_star.data.reading.label_files import read_labels
from cores_star.data.sources.cifar import load_cifar
from cores_star.data.sources.digits import load_digits
from cores_star.data.sources.table import read_review
from cores_star.settings.config import Config

DATA_SETS: dict[str, Callable[[str | None], TrainingData]] = {
    "digits": lambda root: load_digits(),
    "cifar10": lambda root: load_cifar("cifar10", Path(root or cache_folder("cifar"))),
    "cifar100": lambda root: load_cifar("cifar100", Path(root or cache_folder("cifar"))),
}


def load_data(config: Config, given: TrainingData | None = None, settle: Settle | None = None) -> TrainingData:
    settings = config.data
    if settings.name == "images":
        # Label file and subset apply to the listing, so that only the chosen images are decoded.
        own = load_own_images(
            settings, config.data_seed, config.threads, noisy=config.noise.kind != "none", settle=settle
        )
        data = _with_noise(own, config)
    else:
        data = given if given is not None else look_up(DATA_SETS, settings.name, "data.name")(settings.root)
        if settings.labels:
            data = replace(data, labels=read_labels(settings.labels, len(data), data.classes, data.true_labels))
        data = _with_noise(data, config)
        if settings.limit is not None:
            data = data.subset(seeded_subset(len(data), settings.limit, config.data_seed))
        if settings.review:
            data = reviewed_by_position(data, read_review(Path(settings.review)), settings.review)
        check_limits(len(data), data.class_names)
    if len(np.unique(data.labels[data.labelled])) < 2:
        raise CoresStarError(
            "Fewer than two classes have a labelled training image. Add images, or raise --data.limit."
        )
    return data


def _with_noise(data: TrainingData, config: Config) -> TrainingData:
    if config.noise.kind == "none":
        return data
    noisy = corrupt(data.images, data.labels, data.classes, config.noise, config.data_seed)
    return replace(data, labels=noisy, true_labels=data.labels if data.true_labels is None else data.true_labels)
