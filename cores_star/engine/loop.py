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
from cores_star.engine.board import Board
from cores_star.engine.checkpoints import Checkpoint, Checkpoints, History
from cores_star.engine.objective import Epoch, Objective
from cores_star.engine.optimisers import build_optimiser, set_learning_rate
from cores_star.engine.runtime import Runtime
from cores_star.engine.schedules import learning_rate_at
from cores_star.engine.step import train_step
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
class Trainer:
    plan: Plan
    runtime: Runtime
    board: Board
    checkpoints: Checkpoints
    resumed: Checkpoint | None = None
    history: History = field(init=False)

    def __post_init__(self) -> None:
        self.history = list(self.resumed.history) if self.resumed else []

    def fit(self, network: nn.Module, objective: Objective, observe: Callable[[int], dict[str, float]]) -> None:
        """Train one stage. `observe` runs after each epoch, in eval mode and before its checkpoint."""
        accelerator = self.runtime.accelerator
        if self.plan.sync_batchnorm and self.runtime.world_size > 1 and self.runtime.device.type == "cuda":
            convert_sync_batchnorm(network)
        optimiser = build_optimiser(network, objective.optimiser)
        if self.resumed and self.resumed.stage == objective.name:
            self._restore(self.resumed, network, optimiser, objective)
        # Accelerate patches the module that it is given. A wrapper takes that, and evaluation stays in float32.
        wrapped, prepared = accelerator.prepare(nn.Sequential(network), optimiser)
        if self.plan.compile:
            wrapped = torch.compile(wrapped)

        first = sum(record["stage"] == objective.name for record in self.history)
        began = time.perf_counter()
        for epoch in range(first, objective.epochs):
            started = time.perf_counter()
            seed = derive_seed(self.plan.seed, objective.name, epoch)
            torch.manual_seed(derive_seed(seed, self.runtime.rank))  # for dropout
            values = objective.begin_epoch(epoch, torch.Generator().manual_seed(seed))
            figures = self._train_epoch(wrapped, prepared, objective, values)
            self.runtime.share_buffers(network)
            weights = torch.stack([tensor.isfinite().all() for tensor in network.state_dict().values()])
            self._check_finite(bool(weights.all()), objective, epoch)
            network.eval()
            figures |= objective.end_epoch(network, values)
            figures |= observe(epoch)
            now = time.perf_counter()
            self.history.append({"stage": objective.name, "epoch": epoch, "seconds": now - started} | figures)
            self.runtime.on_main(lambda: self._record(network, optimiser, objective))
            shown = ", ".join(form.format(figures[name]) for name, form in _SHOWN.items() if name in figures)
            left = (now - began) / (epoch + 1 - first) * (objective.epochs - 1 - epoch)
            say(f"{objective.name} {epoch + 1}/{objective.epochs}: {shown}, {duration(left)} left in this stage")
        network.eval().zero_grad()
        accelerator.free_memory()

    def _train_epoch(self, network: nn.Module, optimiser: Any, objective: Objective, values: Epoch) -> dict[str, float]:
        epoch, batches, settings = values.number, values.batches, objective.optimiser
        loss_of = partial(objective.loss, epoch=values)
        network.train()
        sums: dict[str, Tensor] = {}
        skipped, rate = 0, 0.0
        started = time.perf_counter()
        label = f"{objective.name} {epoch + 1}/{objective.epochs}"
        for step, batch in enumerate(progress(batches, label, len(batches), "step")):
            scheduled = learning_rate_at((epoch + step / len(batches)) / objective.epochs, settings)
            rate = set_learning_rate(optimiser, scheduled, values.loss_scale)
            terms = train_step(network, optimiser, loss_of, batch, self.runtime, self.plan.accumulation, settings.clip)
            sums = {name: sums.get(name, 0) + value for name, value in terms.items()}
            skipped += optimiser.step_was_skipped
            if (step + 1) % _STEPS_BETWEEN_CHECKS == 0 or step + 1 == len(batches):
                self._check_finite(bool(self.runtime.total(sums["loss"]).isfinite()), objective, epoch)
        means = (self.runtime.total(torch.stack(list(sums.values()))) / len(batches)).tolist()
        images = sum(rows.total for batch in batches for rows in batch)
        figures = {"learning_rate": rate, "images_per_second": images / (time.perf_counter() - started)}
        if self.runtime.accelerator.scaler is not None:
            figures["skipped_steps"] = skipped
        return dict(zip(sums, means, strict=True)) | figures

    def _check_finite(self, finite: bool, objective: Objective, epoch: int) -> None:
        if not finite:
            stage = "consistency" if objective.optimiser is self.plan.consistency.optimiser else "sieve"
            raise CoresStarError(
                f"The loss or the weights turned NaN or infinite in {objective.name} epoch {epoch + 1}. Earlier "
                f"checkpoints are untouched. Start a new run with a lower --{stage}.optimiser.learning_rate."
            )

    def _record(self, network: nn.Module, optimiser: torch.optim.Optimizer, objective: Objective) -> None:
        # The log comes first: resuming purges steps beyond the checkpoint, but cannot fill in missing ones.
        figures = {
            name: value
            for name, value in self.history[-1].items()
            if isinstance(value, int | float) and name not in ("epoch", "seconds")
        }
        self.board.scalars(objective.name, figures, len(self.history))
        self.board.flush()
        tensors = prefixed("network", network.state_dict()) | prefixed("objective", objective.state())
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= prefixed(f"optimiser.{number}", state)
        scaler = self.runtime.accelerator.scaler
        self.checkpoints.save(
            Checkpoint(history=self.history, tensors=tensors, scaler=scaler.state_dict() if scaler else {})
        )

    def _restore(
        self, checkpoint: Checkpoint, network: nn.Module, optimiser: torch.optim.Optimizer, objective: Objective
    ) -> None:
        network.load_state_dict(section("network", checkpoint.tensors))
        for name, tensor in objective.state().items():
            tensor.copy_(checkpoint.tensors.get(f"objective.{name}", tensor))  # version 1 has no alternatives yet
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        for number, parameter in enumerate(parameters):
            for name, saved in section(f"optimiser.{number}", checkpoint.tensors).items():
                # Matching the parameter's memory layout keeps the arithmetic, and so the rounding, the same.
                like_parameter = saved.shape == parameter.shape and name != "step"
                optimiser.state[parameter][name] = torch.empty_like(parameter).copy_(saved) if like_parameter else saved
        if checkpoint.scaler and self.runtime.accelerator.scaler:
            self.runtime.accelerator.scaler.load_state_dict(checkpoint.scaler)
