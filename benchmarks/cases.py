"""The noisy label sets on which the method is measured."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.loading import load_data
from cores_star.data.noise import corrupt
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import NoiseConfig
from cores_star.settings.flat import Settings

# A label file, or a kind of synthetic noise at rate 0.4.
CASES = {
    "cifar10-aggregate": "CIFAR-10_human.pt:aggre_label",
    **{f"cifar10-worker{number}": f"CIFAR-10_human.pt:random_label{number}" for number in (1, 2, 3)},
    "cifar10-worst": "CIFAR-10_human.pt:worse_label",
    "cifar100-human": "CIFAR-100_human.pt",
    "cifar10-idn": "IDN_0.4_C10.pt",
    "cifar100-idn": "IDN_0.4_C100.pt",
    "cifar10-classwise": "instance-classwise",
    "cifar100-instance": "instance",
    "cifar100-symmetric": "symmetric",
    "cifar100-pair": "pair",
    "cifar10-original": "none",
    "cifar100-original": "none",
}
# CIFAR-100's aquatic mammals, fruit and vegetables, trees and first group of vehicles.
_TWENTY = [0, 4, 8, 13, 30, 47, 48, 51, 52, 53, 55, 56, 57, 58, 59, 72, 83, 90, 95, 96]
_TAIL = 50  # the largest class over the smallest


def case_settings(case: str, labels: Path, root: str | None, limit: int | None = None) -> Settings:
    """`labels` is the folder of the label files. The data's seed is fixed, so that all runs share cached features."""
    source = CASES[case]
    noise: Settings = {"data.labels": str(labels / source)} if ".pt" in source else {"noise.kind": source}
    return {"data.name": case.partition("-")[0], "data.root": root, "data.limit": limit, "data.seed": 0} | noise


def case_data(case: str, labels: Path, root: str | None, limit: int | None = None) -> TrainingData:
    """A name in CASES, or one of cifar100's with cifar20 in its place. `/tail` after it makes the classes uneven."""
    name, _, shape = case.partition("/")
    whole = name.replace("cifar20", "cifar100")
    data = load_data(resolve_run(case_settings(whole, labels, root, limit), {}, None, None, False))
    if name != whole:
        data = _twenty_classes(data, CASES[whole])
    return _long_tail(data) if shape == "tail" else data


def _twenty_classes(data: TrainingData, source: str) -> TrainingData:
    """A wrong label from outside them becomes a random one inside. Synthetic noise is drawn again, among them."""
    assert data.true_labels is not None and data.held_out is not None
    number = np.full(data.classes, -1)
    number[_TWENTY] = np.arange(len(_TWENTY))
    rows, test_rows = (np.flatnonzero(number[labels] >= 0) for labels in (data.true_labels, data.held_out.labels))
    images, true, given = data.images[rows], number[data.true_labels[rows]], number[data.labels[rows]]
    if ".pt" in source:
        given = np.where(given < 0, np.random.RandomState(0).randint(0, len(_TWENTY), len(given)), given)
    else:
        given = corrupt(images, true, len(_TWENTY), NoiseConfig(kind=source), 0)  # type: ignore[arg-type]
    return replace(
        data.subset(rows),
        labels=given,
        true_labels=true,
        class_names=[data.class_names[label] for label in _TWENTY],
        held_out=HeldOut(images=data.held_out.images[test_rows], labels=number[data.held_out.labels[test_rows]]),
    )


def _long_tail(data: TrainingData) -> TrainingData:
    """The true classes' sizes fall geometrically. The test set stays even."""
    members = [np.flatnonzero(data.true_labels == k) for k in range(data.classes)]
    sizes = min(map(len, members)) * np.geomspace(1, 1 / _TAIL, data.classes)
    return data.subset(np.sort(np.concatenate([rows[: round(n)] for rows, n in zip(members, sizes, strict=True)])))
