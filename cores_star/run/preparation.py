"""All that comes before training: the data, the run's folder, the model and the log."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.loop import Trainer
from cores_star.engine.runtime import Runtime, choose_precision
from cores_star.engine.trackers import Trackers, tracker_names
from cores_star.engine.views import augmentations
from cores_star.labels.doubts import group_doubts
from cores_star.methods.base import Session
from cores_star.methods.registry import RULES
from cores_star.methods.stage_transfer import prepare_split
from cores_star.run.calibrating.requirements import check_requirements
from cores_star.run.holdout import copies_together
from cores_star.run.model_inputs import ModelInputs
from cores_star.run.resolve import check_unchanged, make_plan
from cores_star.run.results.scoring import Scorer
from cores_star.settings.additions import method_in_words
from cores_star.settings.config import Config
from cores_star.settings.flat import settings_of
from cores_star.settings.plan import Plan
from cores_star.store.config_file import read_config, write_config
from cores_star.store.run_folder import RunFolder, new_run_path

_PREVIEW_IMAGES, _PREVIEW_SIDE = 8, 96
_SECONDS_TO_APPEAR = 70  # NFS may take a minute to show another node's file


def read_data(
    config: Config, given: TrainingData | None, out: Path | None, runtime: Runtime
) -> tuple[TrainingData, Plan]:
    say(f"Preset {config.preset}, {method_in_words(config)}")
    say(
        f"Model {config.model.name}, on {runtime.device.type}: {runtime.world_size} x {torch.get_num_threads()} "
        f"threads, mixed precision {choose_precision(config)}"
    )
    tracker_names(config.log_with)  # an unknown one is refused before the data is read
    data = load_data(config, given, partial(copies_together, config, out, runtime))
    say(_describe(data))
    check_requirements(config.require, data)
    for doubt in group_doubts(data.groups, data.labels, data.class_names):
        warn(doubt)
    return data, make_plan(config, int(data.labelled.sum()), data.classes, int((~data.labelled).sum()))


def is_finished(folder: RunFolder, config: Config, data: TrainingData) -> bool:
    """Refuses a folder whose run had other settings or data."""
    if folder.config.exists():
        check_unchanged(config, folder.config)
        recorded, now = read_config(folder.config)[1], _fingerprints(data)
        # Before version 3, the held-out images had none.
        if recorded.get("data_fingerprint") != now[0] or recorded.get("held_out_fingerprint", now[1]) != now[1]:
            raise CoresStarError(
                f"Cannot resume {folder.path}: the data (its images or labels) has changed since it started, perhaps "
                "in the held-out part. Restore the data, or start a new run with another --out."
            )
    return folder.metrics.exists()


def _fingerprints(data: TrainingData) -> tuple[str, str | None]:
    return data.fingerprint, data.held_out.fingerprint if data.held_out else None


def open_session(
    plan: Plan,
    data: TrainingData,
    network: nn.Module | None,
    out: Path | None,
    resume: bool,
    runtime: Runtime,
    stack: ExitStack,
    on_start: Callable[[Path], None],
) -> tuple[Session, Scorer]:
    """The folder stays locked, and the log open, until `stack` closes."""
    model = ModelInputs(plan, data.without_answers(), network, out, runtime)
    copy_split = prepare_split(plan, data, model.classifier.network, out)
    folder = RunFolder(out or runtime.on_main(lambda: new_run_path(plan.data.name)))

    def claim() -> None:
        stack.callback(folder.lock().release)
        folder.check_free(resume)  # again, now that no other run can start here
        if not is_finished(folder, plan, data):
            model.check_same_backbone(folder)
            write_config(folder.config, plan, *_fingerprints(data), model.backbone)
        copy_split(folder)

    runtime.on_main(claim)
    _check_shared(folder, runtime)
    on_start(folder.path)
    trainer = _open_trainer(plan, data, folder, resume, runtime, stack)
    inputs = model.open(folder)
    scorer = Scorer(data, inputs.for_scoring(data.held_out.images) if data.held_out else None, trainer)
    rule = RULES[plan.sieve.rule].load()
    known = data.without_answers()
    return Session(rule=rule, data=known, inputs=inputs, trainer=trainer, folder=folder, observe=scorer.observe), scorer


def _open_trainer(
    plan: Plan, data: TrainingData, folder: RunFolder, resume: bool, runtime: Runtime, stack: ExitStack
) -> Trainer:
    checkpoints = Checkpoints(folder.checkpoints)
    resumed = checkpoints.newest()
    history = resumed.history if resumed else []
    if resumed:
        steps = f" and {resumed.within['steps']:,} steps" if resumed.within else ""
        say(f"Resuming after epoch {len(history)}{steps}.")
        if resumed.is_from_earlier_release:
            say("An earlier release wrote this checkpoint. The run goes on by today's method, as named above.")
    elif resume:
        say("No checkpoint to resume: starting afresh.")
    board = Board(folder.tensorboard if runtime.is_main else None, len(history))
    stack.push(lambda kind, error, trace: board.close(failed=kind is not None))
    board.go_on_from(history)
    settings = settings_of(plan)
    runtime.on_main(lambda: board.also_log_to(Trackers(tracker_names(plan.log_with), folder.path, settings), history))
    if not history:
        board.settings(settings)
        board.image("views/original_weak_strong", _preview(plan, data))
    return Trainer(plan, runtime, board, checkpoints, resumed)


def _describe(data: TrainingData) -> str:
    labelled = data.labelled
    text = f"{len(data):,} training images in {data.classes} classes"
    if not labelled.all():
        text += f", {int((~labelled).sum()):,} of them unlabelled"
    if data.groups is not None:
        text += f"; {len(np.unique(data.groups)):,} groups"
    if data.votes:
        text += f"; {len(data.votes.rows):,} votes by {len(data.votes.names):,} annotators"
    if data.decisions:
        text += f"; {int(data.trusted.sum()):,} reviewed labels are trusted"
    if data.held_out:
        text += f"; {len(data.held_out.labels):,} {data.held_out.name} images"
    if data.true_labels is not None:
        text += f"; measured noise: {(data.labels != data.true_labels)[labelled].mean():.2%} of the labels are wrong"
    return text


def _check_shared(folder: RunFolder, runtime: Runtime) -> None:
    for _ in range(_SECONDS_TO_APPEAR):
        if runtime.everywhere(folder.config.exists()):
            return
        time.sleep(1)
    raise CoresStarError(f"Not every node sees {folder.path}. Give --out a folder on a disk that they all share.")


def _preview(config: Config, data: TrainingData) -> Tensor:
    shown = np.arange(0, len(data), max(1, len(data) // _PREVIEW_IMAGES))[:_PREVIEW_IMAGES]
    images = torch.from_numpy(data.images[shown])
    generator = torch.Generator().manual_seed(config.seed)
    weak, strong = augmentations(config.augment, min(images.shape[-2:]))
    rows = torch.stack([images, weak(images, generator=generator), strong(images, generator=generator)])
    zoom = max(1, _PREVIEW_SIDE // images.shape[-1])
    rows = nn.functional.pad(rows.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2), [2] * 4, value=255)
    return rearrange(rows, "view n c h w -> c (view h) (n w)")
