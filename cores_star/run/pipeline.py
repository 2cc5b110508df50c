"""One run, from settings to a finished folder. All input is checked before anything is written."""

import copy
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

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.features import FeatureCache
from cores_star.engine.loop import Trainer
from cores_star.engine.runtime import Runtime, choose_precision, open_runtime
from cores_star.engine.trackers import Trackers, tracker_names
from cores_star.engine.views import PixelViews, Views, augmentations
from cores_star.methods.registry import METHODS, RULES
from cores_star.models.building import build_classifier
from cores_star.models.classifier import Classifier
from cores_star.run.findings import gather_findings
from cores_star.run.handover import prepare_split
from cores_star.run.outputs import write_outputs
from cores_star.run.resolve import check_unchanged, make_plan
from cores_star.run.scoring import Scorer
from cores_star.run.session import RunSession
from cores_star.settings.config import Config
from cores_star.settings.flat import settings_of
from cores_star.settings.plan import Plan
from cores_star.store.config_file import read_config, write_config
from cores_star.store.run_folder import RunFolder, new_run_path
from cores_star.store.stacks import Stack

_PREVIEW_IMAGES = 8
_SECONDS_TO_APPEAR = 70  # NFS may take a minute to show another node's file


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
    with open_runtime(config) as runtime, ExitStack() as stack:
        started = time.perf_counter()
        if out is not None:
            runtime.on_main(lambda: RunFolder(out).check_free(resume))
        say(
            f"Preset {config.preset}, method {config.method}, model {config.model.name}, on {runtime.device.type}: "
            f"{runtime.world_size} x {torch.get_num_threads()} threads, mixed precision {choose_precision(config)}"
        )
        trackers = tracker_names(config.log_with)
        data = load_data(config, given)
        say(_describe(data))
        plan = make_plan(config, int(data.labelled.sum()), data.classes)
        if out is not None and runtime.on_main(lambda: _check_resumable(RunFolder(out), plan, data)):
            say(f"{out} is already finished. Nothing to do.")
            return out, json.loads(RunFolder(out).metrics.read_bytes())

        initial = copy.deepcopy(network.state_dict()) if network is not None else None
        classifier = build_classifier(plan, data, "sieve", network).to(runtime.device)
        copy_split = prepare_split(plan, data, classifier.network, out)
        folder = RunFolder(out or runtime.on_main(lambda: new_run_path(plan.data.name)))

        def claim() -> None:
            stack.callback(folder.lock().release)
            folder.check_free(resume)  # again, now that no other run can start here
            if not _check_resumable(folder, plan, data):
                write_config(folder.config, plan, data.fingerprint)
            copy_split(folder)

        runtime.on_main(claim)
        _check_shared(folder, runtime)
        on_start(folder.path)
        checkpoints = Checkpoints(folder.checkpoints)
        resumed = checkpoints.newest()
        finished_epochs = len(resumed.history) if resumed else 0
        if resume:
            steps = f" and {resumed.within['steps']:,} steps" if resumed and resumed.within else ""
            say(
                f"Resuming after epoch {finished_epochs}{steps}."
                if resumed
                else "No checkpoint to resume: starting afresh."
            )
        board = Board(folder.tensorboard if runtime.is_main else None, finished_epochs)
        stack.callback(board.close)
        history = resumed.history if resumed else []
        runtime.on_main(lambda: board.also_log_to(Trackers(trackers, folder.path, settings_of(plan)), history))
        if not finished_epochs:
            board.settings(settings_of(plan))
            board.image("views/original_weak_strong", _preview(plan, data))

        views, held_out = _views(plan, data, classifier, runtime)
        trainer = Trainer(plan, runtime, board, checkpoints, resumed)
        earlier_seconds = sum(record["seconds"] for record in trainer.history)
        scorer = Scorer(data, held_out, runtime, board)
        session = RunSession(
            plan=plan,
            rule=RULES[plan.sieve.rule].load(),
            network=classifier.network,
            views=views,
            labels=torch.from_numpy(data.labels),
            classes=data.classes,
            runtime=runtime,
            trusted=torch.from_numpy(data.trusted) if data.decisions else None,
            _classifier=classifier,
            _fresh_weights=lambda: initial or build_classifier(plan, data, "consistency").network.state_dict(),
            _trainer=trainer,
            _scorer=scorer,
            _folder=folder,
        )
        verdict = METHODS[plan.method].load()(session)
        finish = gather_findings(verdict, session, classifier, scorer, trainer.history)

        def write() -> dict[str, Any]:
            outcome = finish()
            seconds = earlier_seconds + time.perf_counter() - started
            return write_outputs(folder, outcome, classifier, runtime.world_size, seconds)

        return folder.path, runtime.on_main(write)


def _describe(data: TrainingData) -> str:
    labelled = data.labelled
    text = f"{len(data):,} training images in {data.classes} classes"
    if not labelled.all():
        text += f", {int((~labelled).sum()):,} of them unlabelled"
    if data.decisions:
        text += f"; {int(data.trusted.sum()):,} reviewed labels are trusted"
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


def _check_shared(folder: RunFolder, runtime: Runtime) -> None:
    for _ in range(_SECONDS_TO_APPEAR):
        if runtime.everywhere(folder.config.exists()):
            return
        time.sleep(1)
    raise CoresStarError(f"Not every node sees {folder.path}. Give --out a folder on a disk that they all share.")


def _views(config: Plan, data: TrainingData, classifier: Classifier, runtime: Runtime) -> tuple[Views, Views | None]:
    cache = FeatureCache(classifier, runtime) if config.model.frozen else None

    def views_of(images: Stack, precision: str) -> Views:
        return (
            cache.views(images, config.augment, precision)
            if cache
            else PixelViews(images, config.augment, runtime.device)
        )

    # Held-out images go through the very model that is exported, so that its accuracy is the one reported.
    training = views_of(data.images, config.model.embedding)
    return training, views_of(data.held_out.images, "fp32") if data.held_out else None


def _preview(config: Config, data: TrainingData) -> Tensor:
    images = torch.from_numpy(
        data.images[np.arange(0, len(data), max(1, len(data) // _PREVIEW_IMAGES))[:_PREVIEW_IMAGES]]
    )
    generator = torch.Generator().manual_seed(config.seed)
    weak, strong = augmentations(config.augment, min(images.shape[-2:]))
    rows = torch.stack([images, weak(images, generator=generator), strong(images, generator=generator)])
    zoom = max(1, 96 // images.shape[-1])
    rows = nn.functional.pad(rows.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2), [2] * 4, value=255)
    return rearrange(rows, "view n c h w -> c (view h) (n w)")
