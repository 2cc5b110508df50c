"""Benchmark cases as frozen features, named SET/LABELS or SET/LABELS/SHAPE. Each set is embedded once."""

import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks.cases import CASES, case_settings
from benchmarks.photo_sets import write_tables
from cores_star.common.verdict import UNLABELLED
from cores_star.data.loading import load_data
from cores_star.engine.features import FeatureCache
from cores_star.engine.runtime import open_runtime
from cores_star.engine.views import FeatureViews
from cores_star.models.building import build_classifier
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.flat import Settings


@dataclass(frozen=True)
class Sources:
    photos: Path = Path("clones")
    """The folder with clones of the photo sets, named clothing and grocery."""
    labels: Path = Path("labels")
    """The folder with CIFAR's label files."""
    root: str | None = None
    """CIFAR's parent folder. None: downloaded."""
    preset: str = "pretrained"


@dataclass(frozen=True)
class Case:
    views: FeatureViews
    labels: np.ndarray
    true: np.ndarray
    test: Tensor
    test_labels: np.ndarray
    groups: np.ndarray
    """Each class's group of lookalikes."""


def _embedded(settings: Settings, sources: Sources, groups: dict[str, str]) -> Case:
    config = resolve_run(settings, {"preset": sources.preset, "threads": torch.get_num_threads()}, None, None, False)
    data = load_data(config)
    plan, test = make_plan(config, len(data), data.classes), data.held_out or data
    with open_runtime(plan) as runtime:
        features = FeatureCache(build_classifier(plan, data, "sieve").to(runtime.device), runtime)
        views = features.views(data.images, replace(plan.augment, cached_views=1), plan.model.embedding)
        tested = features.views(test.images, plan.augment, "fp32").plain(torch.arange(len(test.labels)))
    group_of = np.array([groups.get(name, "") for name in data.class_names])
    return Case(views, data.labels, data.labels, tested, test.labels, group_of)


def _cifar(name: str, labels: str, sources: Sources) -> Settings:
    return case_settings(f"{name}-{labels}", sources.labels, sources.root, 10_000 if name == "cifar10" else None)


@cache
def _published(name: str, sources: Sources) -> Case:
    if name.startswith("cifar"):
        return _embedded(_cifar(name, "original", sources), sources, {})
    if name == "digits":
        return _embedded({"data.name": name}, sources, {})
    name, _, side = name.partition("@")
    with tempfile.TemporaryDirectory() as tables:
        groups = write_tables(name, sources.photos, Path(tables))
        settings: Settings = {"data.root": f"{tables}/train.csv", "data.test": f"{tables}/test.csv"}
        return _embedded(settings | ({"model.input_size": int(side)} if side else {}), sources, groups)


def _reshaped(case: Case, shape: str, random: np.random.Generator) -> Case:
    """`two`: two classes at 20 to 1. `major`: one holds 70%. `tiny`: every third has 3 images. Or a count."""
    sizes = np.bincount(case.true)
    largest, second = np.argsort(-sizes, kind="stable")[:2]
    share = np.ones(len(sizes))
    if shape == "two":
        share[:] = 0
        share[[largest, second]] = 1, sizes[largest] / 20 / sizes[second]
    elif shape == "major":
        share[np.arange(len(sizes)) != largest] = 3 / 7 * sizes[largest] / (sizes.sum() - sizes[largest])
    elif shape == "tiny":
        share[1::3] = 3 / sizes[1::3]
    else:
        share *= int(shape) / sizes.sum()
    counts = (share * sizes).round().astype(int)
    rows = np.sort(
        np.concatenate([random.permutation(np.flatnonzero(case.true == k))[:n] for k, n in enumerate(counts)])
    )
    number, tested = np.cumsum(counts > 0) - 1, counts[case.test_labels] > 0
    views, true = FeatureViews(case.views.features[rows], case.views.device, None), number[case.true[rows]]
    return Case(
        views,
        number[case.labels[rows]],
        true,
        case.test[tested],
        number[case.test_labels[tested]],
        case.groups[counts > 0],
    )


def _mislabelled(case: Case, noise: str, random: np.random.Generator) -> np.ndarray:
    """`random5`: 5% take another image's label. `alike25`: 25% do, from their own group if it has another class.

    `empty90`: 90% have no label.
    """
    labels, groups = case.true.copy(), case.groups[case.true]
    if noise.startswith("empty"):
        empty = random.permutation(len(labels)) < int(noise.removeprefix("empty")) / 100 * len(labels)
        return np.where(empty, UNLABELLED, labels)
    count = round(int(noise.removeprefix("random").removeprefix("alike")) / 100 * len(labels))
    for row in random.permutation(len(labels))[:count]:
        other = case.true != case.true[row]
        near = other & (groups == groups[row]) & noise.startswith("alike")
        labels[row] = random.choice(case.true[near if near.any() else other])
    return labels


def load_case(case: str, seed: int, sources: Sources) -> Case:
    """The seed draws the shape and the made-up noise; CIFAR's label sets are fixed."""
    name, noise, *shape = case.split("/")
    found, random = _published(name, sources), np.random.default_rng(seed)
    if f"{name}-{noise}" in CASES:
        config = resolve_run(_cifar(name, noise, sources), {"preset": "fast"}, None, None, False)
        found = replace(found, labels=load_data(config).labels)
    if shape:
        found = _reshaped(found, shape[0], random)
    return replace(found, labels=_mislabelled(found, noise, random)) if noise[-1].isdigit() else found
