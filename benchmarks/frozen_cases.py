"""Benchmark cases on frozen features, named SET/LABELS, SET/LABELS/SHAPE or SET/LABELS/SHAPE/thrice."""

import contextlib
import io
import re
import tempfile
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch

from augment import Weak
from benchmarks.case_noise import confused, emptied, swapped
from benchmarks.case_shapes import shaped_rows
from benchmarks.cases import CASES, case_settings
from benchmarks.embedded import Backbone
from benchmarks.photo_sets import write_tables
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.loading import load_data
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings
from cores_star.store.stacks import Stack, subset


@dataclass(frozen=True)
class Sources:
    photos: Path = Path("clones")
    """The folder with clones of the photo sets, named clothing and grocery."""
    labels: Path = Path("labels")
    """The folder with CIFAR's label files."""
    root: str | None = None
    """CIFAR's parent folder. None: downloaded."""
    model: str = "facebook/dinov2-small"
    other_model: str = "timm/resnet18.a1_in1k"
    """Its confusions make the `ambiguous` noise."""
    test_stride: int = 1
    """Score only every so many of the test images."""


@dataclass(frozen=True, kw_only=True)
class Case:
    backbone: Backbone
    images: Stack
    pooled: np.ndarray
    """All features that a run may choose from."""
    labels: np.ndarray
    true: np.ndarray
    classes: int
    test_pooled: np.ndarray
    test_labels: np.ndarray
    rows: np.ndarray
    """In the published set."""

    @property
    def features(self) -> np.ndarray:
        """The backbone's output, as the peers are given it."""
        return self.pooled[:, : self.backbone.classifier.spec.output_features]

    @property
    def test(self) -> np.ndarray:
        return self.test_pooled[:, : self.features.shape[1]]


def _loaded(settings: Settings) -> tuple[TrainingData, int]:
    """The data, and the side at which the backbone sees it."""
    config = resolve_run(settings, {"preset": "pretrained", "threads": torch.get_num_threads()}, None, None, False)
    with contextlib.redirect_stdout(io.StringIO()):
        return load_data(config), config.model.input_size


@cache
class _Published:
    """`clothing@42` shows the backbone 42 pixels."""

    def __init__(self, name: str, sources: Sources) -> None:
        name, _, side = name.partition("@")
        families: dict[str, str] = {}
        with tempfile.TemporaryDirectory() as tables:
            settings: Settings = {"data.name": name, "data.root": sources.root}
            if name in ("clothing", "grocery", "defects"):
                families = write_tables(name, sources.photos, Path(tables))
                settings = {"data.root": f"{tables}/train.csv", "data.test": f"{tables}/test.csv"}
            self.data, self.side = _loaded(settings | ({"model.input_size": int(side)} if side else {}))
        self.sources, self.families = sources, np.array([families.get(name, "") for name in self.data.class_names])
        assert self.data.held_out is not None
        self.test = self.data.held_out

    @property
    def model_settings(self) -> Settings:
        return {"model.name": self.sources.model, "model.input_size": self.side}

    @cached_property
    def backbone(self) -> Backbone:
        return Backbone(self.data, self.model_settings)

    @cached_property
    def other_backbone(self) -> Backbone:
        return Backbone(
            self.data, {"model.name": self.sources.other_model, "model.embedding": "fp32", "model.features": "raw"}
        )


@cache
def _label_set(case: str, sources: Sources) -> np.ndarray:
    return _loaded(case_settings(case, sources.labels, sources.root))[0].labels


def _planted(noise: str, published: _Published, rows: np.ndarray, random: np.random.Generator) -> np.ndarray | None:
    """`noise` is a kind and a percentage, such as alike25."""
    if not (found := re.fullmatch(r"(empty|random|alike|ambiguous)(\d+)", noise)):
        return None
    true, kind, share = published.data.labels[rows], found[1], int(found[2]) / 100
    if kind == "empty":
        return emptied(true, share, random)
    if kind == "ambiguous":
        return confused(true, share, random, published.other_backbone.features(subset(published.data.images, rows)))
    return swapped(true, share, random, published.families if kind == "alike" else None)


def _thrice(images: Stack, seed: int) -> np.ndarray:
    """The images, and two exports of each: shifted by up to a sixteenth, half of them mirrored, and relit."""
    originals, generator = torch.tensor(images[:]), torch.Generator().manual_seed(seed)
    moved = Weak(padding=max(originals.shape[-1] // 16, 1))(originals.repeat(2, 1, 1, 1), generator=generator)
    light = 0.9 + 0.2 * torch.rand(len(moved), 1, 1, 1, generator=generator)
    return torch.cat([originals, (moved * light).clamp(max=255).to(torch.uint8)]).numpy()


def case_images(case: str, seed: int, sources: Sources) -> tuple[TrainingData, Settings]:
    """The data, and the settings that choose its backbone. The seed draws the shape and the planted noise."""
    name, noise, *shape = case.split("/")
    published, random = _Published(name, sources), np.random.default_rng(seed)
    true = published.data.labels
    label_set = f"{name.partition('@')[0]}-{noise}"
    labels = _label_set(label_set, sources) if label_set in CASES else true
    rows = shaped_rows(true, labels, shape[0], random) if shape else np.arange(len(true))
    planted = _planted(noise, published, rows, random)
    images, labels, true = subset(published.data.images, rows), labels[rows] if planted is None else planted, true[rows]
    if shape[1:] == ["thrice"]:
        images, labels, true, rows = _thrice(images, seed), np.tile(labels, 3), np.tile(true, 3), np.tile(rows, 3)
    present, test = np.unique(true), published.test
    tested = np.flatnonzero(np.isin(test.labels, present))[:: sources.test_stride]
    data = TrainingData(
        images=images,
        labels=np.where(labels < 0, labels, present.searchsorted(labels)),
        true_labels=present.searchsorted(true),
        ids=rows,
        class_names=[published.data.class_names[number] for number in present],
        source_size=len(published.data),
        held_out=HeldOut(images=subset(test.images, tested), labels=present.searchsorted(test.labels[tested])),
    )
    return data, published.model_settings


def load_case(case: str, seed: int, sources: Sources) -> Case:
    data, backbone = case_images(case, seed, sources)[0], _Published(case.split("/")[0], sources).backbone
    assert data.true_labels is not None and data.held_out is not None
    return Case(
        backbone=backbone,
        images=data.images,
        pooled=backbone.features(data.images),
        labels=data.labels,
        true=data.true_labels,
        classes=data.classes,
        test_pooled=backbone.features(data.held_out.images),
        test_labels=data.held_out.labels,
        rows=data.ids,
    )
