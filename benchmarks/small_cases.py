"""Small and awkward data sets, cheap enough to train on many times."""

import contextlib
import io
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.cases import case_settings
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.loading import load_data
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings

_CAT, _DOG = 3, 5


def _long_tail(data: TrainingData) -> TrainingData:
    """Class sizes fall geometrically, by 50 to 1 from the first class to the last."""
    members = [np.flatnonzero(data.labels == k) for k in range(data.classes)]
    sizes = min(map(len, members)) * np.geomspace(1, 1 / 50, data.classes)
    return data.subset(np.sort(np.concatenate([rows[: round(n)] for rows, n in zip(members, sizes, strict=True)])))


def _cats_and_dogs(data: TrainingData) -> TrainingData:
    data, test = data.subset(np.flatnonzero(np.isin(data.labels, (_CAT, _DOG)))), data.held_out
    assert test is not None
    labels, tested = (data.labels == _DOG).astype(np.int64), np.isin(test.labels, (_CAT, _DOG))
    held_out = HeldOut(images=test.images[tested], labels=(test.labels[tested] == _DOG).astype(np.int64))
    return replace(data, labels=labels, true_labels=labels, class_names=["cat", "dog"], held_out=held_out)


@dataclass(frozen=True)
class SmallCase:
    source: str
    settings: Settings
    limit: int | None = None
    reshape: Callable[[TrainingData], TrainingData] = lambda data: data


_FROZEN: Settings = {"preset": "pretrained"}
_DIGITS: Settings = {"preset": "fast", "augment.flip": False, "augment.padding": 0.125}
SMALL_CASES = {
    "digits": SmallCase("digits", _DIGITS | {"noise.kind": "instance"}),
    "digits-original": SmallCase("digits", _DIGITS),
    "human-5000": SmallCase("cifar100-human", _FROZEN, 5000),
    "pair-5000": SmallCase("cifar100-pair", _FROZEN, 5000),
    "human-300": SmallCase("cifar10-human", _FROZEN, 300),
    "two-classes": SmallCase(
        "cifar10-original", _FROZEN | {"noise.kind": "symmetric", "noise.rate": 0.25}, 10_000, _cats_and_dogs
    ),
    "tail-10": SmallCase("cifar10-original", _FROZEN, 10_000, _long_tail),
    "tail-10-symmetric": SmallCase("cifar10-original", _FROZEN | {"noise.kind": "symmetric"}, 10_000, _long_tail),
    "tail-100": SmallCase("cifar100-original", _FROZEN, None, _long_tail),
}


@cache
def _load(name: str, labels: Path, root: str | None) -> TrainingData:
    case = SMALL_CASES[name]
    source = (
        {"data.name": "digits"} if case.source == "digits" else case_settings(case.source, labels, root, case.limit)
    )
    return case.reshape(load_data(resolve_run(source, {"preset": "fast"}, None, None, False)))


def train_case(name: str, labels: Path, root: str | None, flags: Settings) -> dict[str, Any]:
    """The run's metrics."""
    config = resolve_run({"data.name": "arrays"}, SMALL_CASES[name].settings | flags, None, None, False)
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        return run(config, Path(out), given=_load(name, labels, root))[1]
