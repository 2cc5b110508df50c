"""Time and peak memory as the data grows: on real files, for the loader alone, and at full size on made-up features."""

import contextlib
import io
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import tyro
from PIL import Image

from cores_star.cli.process import tune_process
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import DATA_SETS, load_data
from cores_star.engine.features import FeatureCache
from cores_star.engine.views import FeatureViews, PixelViews
from cores_star.models.backbones import load_backbone
from cores_star.run import pipeline
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings
from cores_star.store.row_cache import RowCache, as_keys
from cores_star.store.stacks import DiskStack

_ONE_EPOCH_EACH: Settings = {"sieve.epochs": 1, "consistency.epochs": 1}


def _measured(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """With its seconds and the process's peak in GB. The cache starts empty."""
    tune_process()
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, CORES_STAR_CACHE=scratch):
        started = time.perf_counter()
        result = work(Path(scratch), *arguments)
        return result, time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def _apart(work: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_measured, (work, *arguments))


def _run_on_files(scratch: Path, folder: Path) -> None:
    flags = {"preset": "fast", "model.width": 8, "data.root": str(folder), "noise.kind": "symmetric"}
    with contextlib.redirect_stdout(io.StringIO()):
        pipeline.run(resolve_run({}, flags | _ONE_EPOCH_EACH, None, None, False), scratch / "run")


def files(root: str | None = None, sizes: tuple[int, ...] = (20_000, 200_000)) -> None:
    """Whole runs of a narrow network on JPEG files: CIFAR-10's photos, turned by quarters to make up the number."""
    cifar = DATA_SETS["cifar10"](root)
    for count in sizes:
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                turns, row = divmod(number, len(cifar))
                path = Path(folder, cifar.class_names[cifar.labels[row]], f"{number}.jpg")
                path.parent.mkdir(exist_ok=True)
                Image.fromarray(np.rot90(cifar.images[row].transpose(1, 2, 0), turns)).save(path, quality=90)
            _, seconds, peak = _apart(_run_on_files, Path(folder))
        print(f"{count:,} files: {seconds:.0f} s, {1000 * seconds / count:.2f} ms an image, peak {peak:.2f} GB")


def _load(scratch: Path, photos: Path) -> str:
    config = resolve_run(
        {"data.root": str(photos)}, {"preset": "pretrained", "data.skip_unreadable": True}, None, None, False
    )
    started = time.perf_counter()
    data = load_data(config)
    decoding, views = time.perf_counter() - started, PixelViews(data.images, config.augment, torch.device("cpu"))
    batches = [rows for _ in range(3) for rows in torch.randperm(len(data)).split(256)]
    started = time.perf_counter()
    for rows in batches:
        views.read(rows)
    reading = 3 * len(data) / (time.perf_counter() - started)
    return f"Images a second at 224 pixels: {len(data) / decoding:,.0f} decoded, {reading:,.0f} in shuffled batches"


def loader(photos: Path) -> None:
    """Decoding a folder or table of photos, then reading batches from the cache as training does."""
    print(_apart(_load, photos)[0])


def _run_on_features(scratch: Path, count: int, classes: int, model: str) -> dict[str, Any]:
    random, size = np.random.default_rng(0), load_backbone(model, 98).module(torch.zeros(1, 3, 98, 98)).shape[1]
    true = random.integers(0, classes, count)
    labels = np.where(random.random(count) < 0.2, random.integers(0, classes, count), true)
    centres = 0.35 * random.standard_normal((classes, size), np.float32)

    def make(rows: np.ndarray) -> Any:
        return ((row, (0, 0)) for row in centres[true[rows]] + random.standard_normal((len(rows), size), np.float32))

    def read(places: np.ndarray, values: np.ndarray) -> None:
        values[:] = np.tile(places.astype("<u4").view(np.uint8).reshape(-1, 4), 12)

    keys = as_keys(number.to_bytes(16) for number in range(count))
    features = RowCache(scratch, (size,), np.dtype(np.float32), "features").fetch(keys, make, "Making features")
    data = TrainingData(
        images=DiskStack((3, 4, 4), np.dtype(np.uint8), np.arange(count), read),
        labels=labels,
        true_labels=true,
        ids=np.array([f"flickr/q{label:04}/{number:011}.jpg" for number, label in enumerate(labels.tolist())]),
        class_names=[f"class {label}" for label in range(classes)],
        source_size=count,
    )
    config = resolve_run(
        {"data.name": "arrays"},
        {"preset": "pretrained", "model.name": model, "model.features": "output"} | _ONE_EPOCH_EACH,
        None,
        None,
        False,
    )
    with patch.object(FeatureCache, "views", lambda *_: FeatureViews(features, torch.device("cpu"))):
        metrics = pipeline.run(config, scratch / "run", given=data)[1]
    return metrics | {"report": (scratch / "run/report.html").stat().st_size}


def features(count: int = 2_400_000, classes: int = 1000, model: str = "facebook/dinov2-small") -> None:
    """A whole run from the features on: sieve, split, one epoch of each stage, audit and report; 20% noise."""
    metrics, seconds, peak = _apart(_run_on_features, count, classes, model)
    figures = f"F1 {metrics['detection']['f1']:.3f}, report {metrics['report'] / 1e6:.1f} MB"
    print(f"{count:,} images in {classes:,} classes: {seconds:.0f} s, peak {peak:.2f} GB, {figures}")


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"files": files, "loader": loader, "features": features})
