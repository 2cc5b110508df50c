"""The training loop of every method: schedule, precision, log and checkpoints around an objective's steps."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cores_star.common.console import duration, progress, say
from cores_star.common.errors import CoresStarError
from cores_star.common.seeds import derive_seed
from cores_star.common.stopping import Stopped, deferring_stops
from cores_star.engine.average import WeightAverage
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoint, Checkpoints, History, restore, training_tensors
from cores_star.engine.objective import Epoch, Objective
from cores_star.engine.optimisers import ParameterGroup, build_optimiser, set_learning_rate
from cores_star.engine.pauses import Pauses
from cores_star.engine.runtime import Runtime
from cores_star.engine.schedules import learning_rate_at
from cores_star.engine.step import STEPS_AHEAD, look_ahead, train_step
from cores_star.settings.plan import Plan
from cores_star.store.tensor_files import prefixed, section

_STEPS_BETWEEN_CHECKS = 200
_SHOWN = {"loss": "loss {:.3f}", "kept_share": "kept {:.1%}", "accuracy": "accuracy {:.1%}"}


def convert_sync_batchnorm(network: nn.Module) -> nn.Module:
    if "timm" not in sys.modules:
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)
    # timm's norm layers hold their activation, which PyTorch's converter would drop.
    return sys.modules["timm.layers"].convert_sync_batchnorm(network)


@dataclass
class _Progress:
    """An epoch so far."""

    steps: int = 0
    skipped: int = 0
    started: float = field(default_factory=time.perf_counter)
    sums: dict[str, Tensor] = field(default_factory=dict)


@dataclass
class Trainer:
    """Without a board and checkpoints it trains in silence, and leaves nothing behind."""

    plan: Plan
    runtime: Runtime
    board: Board = field(default_factory=lambda: Board(None, 0))
    checkpoints: Checkpoints | None = None
    resumed: Checkpoint | None = None
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.history = list(self.resumed.history) if self.resumed else []

    def resumes(self, stage: str) -> bool:
        return self.resumed is not None and self.resumed.stage == stage

    def fit(
        self,
        network: nn.Module,
        groups: list[ParameterGroup],
        objective: Objective,
        observe: Callable[[int], dict[str, float]] = lambda epoch: {},
    ) -> None:
        """Train one stage. `observe` runs after each epoch, in eval mode and before its checkpoint.

        If the weights are averaged, all work between epochs sees the average, and the network ends as it.
        """
        accelerator = self.runtime.accelerator
        if self.plan.sync_batchnorm and self.runtime.world_size > 1 and self.runtime.device.type == "cuda":
            convert_sync_batchnorm(network)
        optimiser = build_optimiser(groups, objective.optimiser)
        # Accelerate patches the module that it is given. A wrapper takes that, and evaluation stays in float32.
        wrapped, prepared = accelerator.prepare(nn.Sequential(network), optimiser)
        average = objective.weight_average(network)
        # Only now: preparing would move AdamW's step counts to the GPU, where reading them waits for it.
        unfinished = self._restore(network, optimiser, objective, average)
        if self.plan.compile:
            wrapped = torch.compile(wrapped)

        save = partial(self._save, network, optimiser, objective, average)
        first = sum(record["stage"] == objective.name for record in self.history)
        began = unfinished.started if unfinished else time.perf_counter()
        for epoch in range(first, objective.epochs):
            done, unfinished = unfinished or _Progress(), None
            generator = torch.Generator().manual_seed(derive_seed(self.plan.seed, objective.name, epoch))
            values = objective.begin_epoch(epoch, generator)
            with deferring_stops():
                figures = self._train_epoch(wrapped, prepared, objective, values, done, average, save)
            self.runtime.share_all([*network.buffers(), *average.statistics])
            self._check_weights(network, objective, epoch)
            with average.in_place(for_good=epoch == objective.epochs - 1):
                figures |= objective.end_epoch(network.eval(), values)
                figures |= observe(epoch)
            # The log comes first: resuming purges steps beyond the checkpoint, but cannot fill in missing ones.
            self.record(objective.name, epoch, done.started, figures)
            save(None)
            left = (time.perf_counter() - began) / (epoch + 1 - first) * (objective.epochs - 1 - epoch)
            place = f"{objective.name} {epoch + 1}/{objective.epochs}"
            if self.checkpoints:
                say(f"{place}: {_shown(figures)}, {duration(left)} left in this stage")
        network.eval().zero_grad()
        accelerator.free_memory()

    def record(self, stage: str, epoch: int, started: float, figures: dict[str, float]) -> None:
        """Add an epoch to the history and the log. `started` is by `time.perf_counter`."""
        self.history.append({"stage": stage, "epoch": epoch, "seconds": time.perf_counter() - started} | figures)
        self.runtime.on_main(lambda: self.board.epoch(self.history[-1], len(self.history)))

    def _train_epoch(
        self,
        network: nn.Module,
        optimiser: Any,
        objective: Objective,
        values: Epoch,
        done: _Progress,
        average: WeightAverage,
        save: Callable[[_Progress], None],
    ) -> dict[str, float]:
        epoch, batches, settings = values.number, values.batches, objective.optimiser
        loss_of, pauses = partial(objective.loss, epoch=values), Pauses(self.runtime, self.plan.checkpoint_seconds)

        def set_rate(step: int) -> float:
            scheduled = learning_rate_at((epoch + step / len(batches)) / objective.epochs, settings)
            return set_learning_rate(optimiser, scheduled, values.loss_scale)

        network.train()
        label, steps = f"{objective.name} {epoch + 1}/{objective.epochs}", range(done.steps, len(batches))
        for step in progress(steps, label, len(steps), "step"):
            if step % STEPS_AHEAD == 0 or step == steps.start:
                first = step - step % STEPS_AHEAD  # the same groups after resuming, and so the same rounding
                look_ahead(objective, batches[first : first + STEPS_AHEAD], self.runtime, self.plan.accumulation)
            set_rate(step)
            self.runtime.seed(self.plan.seed, objective.name, epoch, step)  # for dropout
            terms = train_step(
                network, optimiser, loss_of, batches[step], self.runtime, self.plan.accumulation, settings.clip
            )
            average.update(1 / (len(batches) * objective.epochs))
            done.sums = {name: done.sums.get(name, 0) + value for name, value in terms.items()}
            done.steps, done.skipped = step + 1, done.skipped + optimiser.step_was_skipped
            saving, stop = pauses.after_step(done.steps == len(batches))
            if saving or done.steps % _STEPS_BETWEEN_CHECKS == 0 or done.steps == len(batches):
                self._check_finite(bool(self.runtime.total(done.sums["loss"]).isfinite()), objective, epoch)
            if saving:
                self._check_weights(network, objective, epoch)
                save(done)
            if stop:
                raise Stopped(stop)
        means = (self.runtime.total(torch.stack(list(done.sums.values()))) / len(batches)).tolist()
        images, seconds = sum(rows.total for batch in batches for rows in batch), time.perf_counter() - done.started
        figures = {"learning_rate": set_rate(len(batches) - 1), "images_per_second": images / seconds}
        if self.runtime.accelerator.scaler is not None:
            figures["skipped_steps"] = done.skipped
        return dict(zip(done.sums, means, strict=True)) | figures

    def _check_weights(self, network: nn.Module, objective: Objective, epoch: int) -> None:
        broken = torch.stack([~tensor.isfinite().all() for tensor in network.state_dict().values()]).sum()
        self._check_finite(not self.runtime.total(broken), objective, epoch)

    def _check_finite(self, finite: bool, objective: Objective, epoch: int) -> None:
        if not finite:
            stage = "consistency" if objective.optimiser is self.plan.consistency.optimiser else "sieve"
            raise CoresStarError(
                f"The loss or the weights turned NaN or infinite in {objective.name} epoch {epoch + 1}. Earlier "
                f"checkpoints are untouched. Start a new run with a lower --{stage}.optimiser.learning_rate."
            )

    def _save(
        self,
        network: nn.Module,
        optimiser: torch.optim.Optimizer,
        objective: Objective,
        average: WeightAverage,
        done: _Progress | None,
    ) -> None:
        if not (checkpoints := self.checkpoints):
            return
        tensors, within, scaler = training_tensors(network, optimiser, objective), None, self.runtime.accelerator.scaler
        tensors |= prefixed("average", average.tensors)
        if done:
            tensors |= prefixed("tally", {name: tally.so_far() for name, tally in objective.tallies().items()})
            tensors |= prefixed("sum", {name: self.runtime.total(value) for name, value in done.sums.items()})
            seconds = time.perf_counter() - done.started
            within = {"stage": objective.name, "steps": done.steps, "skipped": done.skipped, "seconds": seconds}
        state = scaler.state_dict() if scaler else {}
        checkpoint = Checkpoint(history=self.history, tensors=tensors, scaler=state, within=within)
        self.runtime.on_main(lambda: checkpoints.save(checkpoint))

    def _restore(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, objective: Objective, average: WeightAverage
    ) -> _Progress | None:
        if not (checkpoint := self.resumed) or checkpoint.stage != objective.name:
            return None
        restore(checkpoint.tensors, network, optimiser, objective)
        average.restore(section("average", checkpoint.tensors))
        if checkpoint.scaler and self.runtime.accelerator.scaler:
            self.runtime.accelerator.scaler.load_state_dict(checkpoint.scaler)
        if not (within := checkpoint.within):
            return None
        saved = sorted(section("sum", checkpoint.tensors).items())
        sums = {name: value.to(self.runtime.device) * self.runtime.is_main for name, value in saved}
        return _Progress(within["steps"], within["skipped"], time.perf_counter() - within["seconds"], sums)


def _shown(figures: dict[str, float]) -> str:
    shown = [form.format(figures[name]) for name, form in _SHOWN.items() if name in figures]
    if figures["loss"] < 0 and "loss_cross_entropy" in figures:
        shown[0] += f" (cross-entropy {figures['loss_cross_entropy']:.3f}, less a regulariser that rewards confidence)"
    return ", ".join(shown)
