"""One run, from settings to a finished folder. All input is checked before anything is written."""

import copy
import dataclasses
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from cores_star.console import say
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.loop import Trainer
from cores_star.engine.runtime import Runtime, choose_precision
from cores_star.engine.views import PixelViews, Views, augmentations
from cores_star.errors import CoresStarError
from cores_star.features import FeatureCache
from cores_star.handover import check_keeps_something, find_weights, open_split, save_weights
from cores_star.models.building import build_classifier
from cores_star.models.classifier import Classifier
from cores_star.outputs import write_outputs
from cores_star.report.outcome import Outcome
from cores_star.run_folder import RunFolder, new_run_path
from cores_star.scoring import Scorer
from cores_star.settings.config import Config
from cores_star.settings.config_file import read_config, write_config
from cores_star.settings.flat import build_config, settings_of
from cores_star.settings.presets import fit_to_data
from cores_star.settings.resolve import check_unchanged
from cores_star.split import save_split, split_file
from cores_star.stages import Stages

_PREVIEW_IMAGES = 8


def run(
    config: Config,
    out: Path | None,
    resume: bool = False,
    *,
    given: TrainingData | None = None,
    network: nn.Module | None = None,
    on_start: Callable[[Path], None] = lambda path: None,
) -> tuple[Path, dict[str, Any]]:
    """Returns the run's folder and metrics. `on_start` is told the folder once it can be resumed."""
    started = time.perf_counter()
    config = build_config(settings_of(config) | {"mixed_precision": choose_precision(config)})
    runtime = Runtime(config)
    if out is not None:
        runtime.on_main(lambda: RunFolder(out).check_free(resume))
    say(
        f"Preset {config.preset}, method {config.method}, model {config.model.name}, on {runtime.device.type}: "
        f"{runtime.world_size} x {torch.get_num_threads()} threads, mixed precision {config.mixed_precision}"
    )
    data = load_data(config, given)
    say(_describe(data))
    config = fit_to_data(config, int(data.labelled.sum()), data.classes)
    if out is not None and runtime.on_main(lambda: _check_resumable(RunFolder(out), config, data)):
        say(f"{out} is already finished. Nothing to do.")
        return out, json.loads(RunFolder(out).metrics.read_bytes())

    initial = copy.deepcopy(network.state_dict()) if network is not None else None
    classifier = build_classifier(config, data, "sieve", network).to(runtime.device)
    copy_split = _prepare_split(config, data, classifier, out)

    folder = RunFolder(out or runtime.on_main(lambda: new_run_path(config.data.name)))
    with ExitStack() as stack:

        def claim() -> None:
            stack.callback(folder.lock().release)
            folder.check_free(resume)  # again, now that no other run can start here
            if not _check_resumable(folder, config, data):
                write_config(folder.config, config, data.fingerprint)
            copy_split(folder)

        runtime.on_main(claim)
        on_start(folder.path)
        checkpoints = Checkpoints(folder.checkpoints)
        resumed = checkpoints.newest()
        finished_epochs = len(resumed.history) if resumed else 0
        if resume:
            say(f"Resuming after epoch {finished_epochs}." if resumed else "No checkpoint to resume: starting afresh.")
        board = Board(folder.tensorboard if runtime.is_main else None, finished_epochs)
        stack.callback(board.close)
        if not resumed:
            board.settings(settings_of(config))
            board.image("views/original_weak_strong", _preview(config, data))

        views, held_out = _views(config, data, classifier, runtime)
        trainer = Trainer(config, runtime, board, checkpoints, resumed)
        earlier_seconds = sum(record["seconds"] for record in trainer.history)
        verdict, suggested = Stages(
            config=config,
            data=data,
            views=views,
            classifier=classifier,
            fresh_weights=lambda: initial or build_classifier(config, data, "consistency").network.state_dict(),
            trainer=trainer,
            scorer=Scorer(data, held_out, runtime, board),
            runtime=runtime,
            folder=folder,
        ).run()
        outcome = Outcome(
            config=config,
            data=data,
            clean=verdict.clean.numpy(),
            scores=verdict.scores.numpy(),
            suggested=suggested.numpy(),
            history=trainer.history,
        )
        seconds = earlier_seconds + time.perf_counter() - started
        return folder.path, runtime.on_main(
            lambda: write_outputs(folder, outcome, classifier, runtime.world_size, seconds)
        )


def _describe(data: TrainingData) -> str:
    labelled = data.labelled
    text = f"{len(data):,} training images in {data.classes} classes"
    if not labelled.all():
        text += f", {int((~labelled).sum()):,} of them unlabelled"
    if data.held_out:
        text += f"; {len(data.held_out.labels):,} {data.held_out.name} images"
    if data.true_labels is not None:
        text += f"; measured noise: {(data.labels != data.true_labels)[labelled].mean():.2%} of the labels are wrong"
    return text


def _check_resumable(folder: RunFolder, config: Config, data: TrainingData) -> bool:
    """Whether the run is finished."""
    if folder.config.exists():
        check_unchanged(config, folder.config)
        if read_config(folder.config)[1] != data.fingerprint:
            raise CoresStarError(
                f"Cannot resume {folder.path}: the data (its images or labels) has changed since it started. "
                "Restore the data, or start a new run with another --out."
            )
    return folder.metrics.exists()


def _prepare_split(
    config: Config, data: TrainingData, classifier: Classifier, out: Path | None
) -> Callable[[RunFolder], None]:
    """Check `--split` now. The result copies it into the run's folder, which then resumes without the original."""
    if not config.split or (out is not None and RunFolder(out).split.exists()):
        return lambda folder: None
    source = split_file(config.split)
    split = open_split(source, config, data)
    check_keeps_something(split, source)
    weights = find_weights(source, classifier.network) if config.consistency.warm_start else None

    def copy_split(folder: RunFolder) -> None:
        if weights is not None:
            save_weights(folder.split, weights)
        save_split(folder.split, dataclasses.replace(split, settings=settings_of(config) | {"split": None}))

    return copy_split


def _views(config: Config, data: TrainingData, classifier: Classifier, runtime: Runtime) -> tuple[Views, Views | None]:
    cache = FeatureCache(classifier, runtime) if config.model.frozen else None

    def views_of(images: np.ndarray, strong: bool) -> Views:
        if cache is None:
            return PixelViews(images, config.augment, runtime.device)
        return cache.views(images, config.augment if strong else None)

    needs_strong = config.method == "star" or (config.has_stage_two and config.consistency.strong_clean)
    return views_of(data.images, needs_strong), views_of(data.held_out.images, False) if data.held_out else None


def _preview(config: Config, data: TrainingData) -> Tensor:
    images = torch.from_numpy(np.array(data.images[:: max(1, len(data) // _PREVIEW_IMAGES)][:_PREVIEW_IMAGES]))
    generator = torch.Generator().manual_seed(config.seed)
    weak, strong = augmentations(config.augment, min(images.shape[-2:]))
    rows = torch.stack([images, weak(images, generator=generator), strong(images, generator=generator)])
    zoom = max(1, 96 // images.shape[-1])
    rows = nn.functional.pad(rows.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2), [2] * 4, value=255)
    return rearrange(rows, "view n c h w -> c (view h) (n w)")
