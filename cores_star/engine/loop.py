"""The training loop of every method: schedule, precision, log and checkpoints around an objective's steps."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from cores_star.common.console import duration, progress, say
from cores_star.common.errors import CoresStarError
from cores_star.common.seeds import derive_seed
from cores_star.common.stopping import Stopped, deferring_stops
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoint, Checkpoints, History, restore, training_tensors
from cores_star.engine.objective import Epoch, Objective
from cores_star.engine.optimisers import ParameterGroup
from cores_star.engine.pauses import Pauses
from cores_star.engine.runtime import Runtime
from cores_star.engine.step import Step
from cores_star.settings.plan import Plan
from cores_star.store.tensor_files import prefixed, section

_STEPS_BETWEEN_CHECKS = 200
_SHOWN = {"loss": "loss {:.3f}", "kept_share": "kept {:.1%}", "accuracy": "accuracy {:.1%}"}


def convert_sync_batchnorm(network: nn.Module) -> nn.Module:
    if any(isinstance(layer, nn.SyncBatchNorm) for layer in network.modules()):
        return network  # by stage one; converting timm's layers again would drop their activations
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
        started = time.perf_counter()
        if self.plan.sync_batchnorm and self.runtime.world_size > 1 and self.runtime.device.type == "cuda":
            convert_sync_batchnorm(network)
        step = Step(network, groups, objective, self.plan, self.runtime)
        try:
            self._train_stage(network, step, self._restore(network, step) or _Progress(started=started), observe)
            self._on_checkpoints(Checkpoints.flush)
        finally:
            # After a stop or an error, the last whole epoch is still held. The other processes may be gone.
            if self.checkpoints and self.runtime.is_main:
                self.checkpoints.flush()
        network.eval().zero_grad()
        self.runtime.accelerator.free_memory()

    def _train_stage(
        self, network: nn.Module, step: Step, done: _Progress, observe: Callable[[int], dict[str, float]]
    ) -> None:
        objective, pauses, began = step.objective, Pauses(self.runtime, self.plan.checkpoint_seconds), done.started
        first = sum(record["stage"] == objective.name for record in self.history)
        for epoch in range(first, objective.epochs):
            generator = torch.Generator().manual_seed(derive_seed(self.plan.seed, objective.name, epoch))
            values = objective.begin_epoch(epoch, generator)
            with deferring_stops():
                figures = self._train_epoch(network.train(), step, values, done, pauses)
            self.runtime.share_all([*network.buffers(), *step.average.statistics])
            self._check_weights(network, objective, epoch)
            with step.average.in_place(for_good=epoch == objective.epochs - 1):
                figures |= objective.end_epoch(network.eval(), values)
                figures |= observe(epoch)
            started, done = done.started, _Progress()  # what follows counts towards the next epoch's time
            # The log comes first: resuming purges steps beyond the checkpoint, but cannot fill in missing ones.
            self.record(objective.name, epoch, started, figures)
            self._hold(network, step, None)
            left = (time.perf_counter() - began) / (epoch + 1 - first) * (objective.epochs - 1 - epoch)
            place = f"{objective.name} {epoch + 1}/{objective.epochs}"
            if self.checkpoints:
                say(f"{place}: {_shown(figures)}, {duration(left)} left in this stage")

    def record(self, stage: str, epoch: int, started: float, figures: dict[str, float]) -> None:
        """Add an epoch to the history and the log. `started` is by `time.perf_counter`."""
        self.history.append({"stage": stage, "epoch": epoch, "seconds": time.perf_counter() - started} | figures)
        self.runtime.on_main(lambda: self.board.epoch(self.history[-1], len(self.history)))

    def _train_epoch(
        self, network: nn.Module, step: Step, values: Epoch, done: _Progress, pauses: Pauses
    ) -> dict[str, float]:
        objective, epoch, batches = step.objective, values.number, values.batches
        label = f"{objective.name} {epoch + 1}/{objective.epochs}"
        for take_step in progress(step.through(values, done.steps), label, len(batches) - done.steps, "step"):
            self.runtime.seed(self.plan.seed, objective.name, epoch, done.steps)  # for dropout
            done.sums = {name: done.sums.get(name, 0) + value for name, value in take_step().items()}
            done.steps, done.skipped = done.steps + 1, done.skipped + step.prepared.step_was_skipped
            saving, stop = pauses.after_step(done.steps == len(batches))
            if saving or done.steps % _STEPS_BETWEEN_CHECKS == 0 or done.steps == len(batches):
                self._check_finite(bool(self.runtime.total(done.sums["loss"]).isfinite()), objective, epoch)
            if saving:
                self._check_weights(network, objective, epoch)
                self._hold(network, step, done)
                self._on_checkpoints(Checkpoints.flush if stop else Checkpoints.begin_writing)
            if stop:
                raise Stopped(stop)
        means = (self.runtime.total(torch.stack(list(done.sums.values()))) / len(batches)).tolist()
        images, seconds = sum(rows.total for batch in batches for rows in batch), time.perf_counter() - done.started
        figures = {"learning_rate": step.rates(values, len(batches) - 1)[0], "images_per_second": images / seconds}
        if self.runtime.accelerator.scaler is not None:
            figures["skipped_steps"] = done.skipped
        return dict(zip(done.sums, means, strict=True)) | figures

    def _check_weights(self, network: nn.Module, objective: Objective, epoch: int) -> None:
        weights = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point() and tensor.numel()]
        largest = torch.nn.utils.get_total_norm(weights, torch.inf)
        self._check_finite(bool(self.runtime.total(largest).isfinite()), objective, epoch)

    def _check_finite(self, finite: bool, objective: Objective, epoch: int) -> None:
        if not finite:
            stage = "consistency" if objective.optimiser is self.plan.consistency.optimiser else "sieve"
            raise CoresStarError(
                f"The loss or the weights turned NaN or infinite in {objective.name} epoch {epoch + 1}. Earlier "
                f"checkpoints are untouched. Start a new run with a lower --{stage}.optimiser.learning_rate."
            )

    def _on_checkpoints(self, work: Callable[[Checkpoints], None]) -> None:
        if checkpoints := self.checkpoints:
            self.runtime.on_main(lambda: work(checkpoints))

    def _hold(self, network: nn.Module, step: Step, done: _Progress | None) -> None:
        if not self.checkpoints:
            return
        objective, within, scaler = step.objective, None, self.runtime.accelerator.scaler
        tensors = training_tensors(network, step.optimiser, objective) | prefixed("average", step.average.tensors)
        if done:
            tensors |= prefixed("tally", {name: tally.so_far() for name, tally in objective.tallies().items()})
            tensors |= prefixed("sum", {name: self.runtime.total(value) for name, value in done.sums.items()})
            seconds = time.perf_counter() - done.started
            within = {"stage": objective.name, "steps": done.steps, "skipped": done.skipped, "seconds": seconds}
        state = scaler.state_dict() if scaler else {}
        if self.runtime.is_main:
            self.checkpoints.hold(Checkpoint(history=self.history, tensors=tensors, scaler=state, within=within))

    def _restore(self, network: nn.Module, step: Step) -> _Progress | None:
        """Returns the progress of an unfinished epoch."""
        if not (checkpoint := self.resumed) or checkpoint.stage != step.objective.name:
            return None
        restore(checkpoint.tensors, network, step.optimiser, step.objective)
        step.average.restore(section("average", checkpoint.tensors))
        if checkpoint.scaler and self.runtime.accelerator.scaler:
            self.runtime.accelerator.scaler.load_state_dict(checkpoint.scaler)
        # Earlier releases cut an epoch into other batches, so it is begun again.
        if not (within := checkpoint.within) or checkpoint.is_from_earlier_release:
            return None
        for name, tally in section("tally", checkpoint.tensors).items():
            step.objective.tallies()[name].restore(tally)
        saved = sorted(section("sum", checkpoint.tensors).items())
        sums = {name: value.to(self.runtime.device) * self.runtime.is_main for name, value in saved}
        return _Progress(within["steps"], within["skipped"], time.perf_counter() - within["seconds"], sums)


def _shown(figures: dict[str, float]) -> str:
    shown = [form.format(figures[name]) for name, form in _SHOWN.items() if name in figures]
    if figures["loss"] < 0 and "loss_cross_entropy" in figures:
        shown[0] += f" (cross-entropy {figures['loss_cross_entropy']:.3f}, less a regulariser that rewards confidence)"
    return ", ".join(shown)
