"""From the data settings to the data that is trained on: source, labels, noise and subset."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cores_star.data.cifar import load_cifar
from cores_star.data.dataset import TrainingData, seeded_subset
from cores_star.data.digits import load_digits
from cores_star.data.label_files import read_labels
from cores_star.data.noise import corrupt
from cores_star.data.own_images import load_own_images
from cores_star.errors import CoresStarError
from cores_star.files import cache_folder
from cores_star.settings.config import Config


def load_data(config: Config, given: TrainingData | None = None) -> TrainingData:
    settings = config.data
    assert settings.seed is not None
    if settings.name == "images":
        # Label file and subset apply to the listing, so that only the chosen images are decoded.
        data = _with_noise(load_own_images(settings), config)
    else:
        data = given if given is not None else _load_built_in(settings.name, settings.root)
        if settings.labels:
            data = replace(data, labels=read_labels(settings.labels, len(data), data.classes, data.true_labels))
        data = _with_noise(data, config)
        if settings.limit is not None:
            data = data.subset(seeded_subset(len(data), settings.limit, settings.seed))
    if len(np.unique(data.labels[data.labelled])) < 2:
        raise CoresStarError(
            "Fewer than two classes have a labelled training image. Add images, or raise --data.limit."
        )
    return data


def _load_built_in(name: str, root: str | None) -> TrainingData:
    return load_digits() if name == "digits" else load_cifar(name, Path(root) if root else cache_folder("cifar"))


def _with_noise(data: TrainingData, config: Config) -> TrainingData:
    if config.noise.kind == "none":
        return data
    assert config.data.seed is not None
    noisy = corrupt(data.images, data.labels, data.classes, config.noise, config.data.seed)
    return replace(data, labels=noisy, true_labels=data.labels if data.true_labels is None else data.true_labels)
