"""One optimiser step over a global batch, without waiting for the device."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Batch, Loss, Objective
from cores_star.engine.runtime import Runtime

STEPS_AHEAD = 16


def look_ahead(objective: Objective, batches: list[Batch], runtime: Runtime, accumulation: int = 1) -> None:
    objective.look_ahead([shard for batch in batches for shard in own_shards(batch, runtime, accumulation)])


def own_shards(batch: Batch, runtime: Runtime, accumulation: int) -> list[Batch]:
    """This process's parts of the batch, one for each pass."""
    count = accumulation * runtime.world_size
    numbers = range(runtime.rank, count, runtime.world_size)
    return [tuple(rows.shard(number, count) for rows in batch) for number in numbers]


def train_step(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    loss_of: Callable[[nn.Module, Batch], Loss],
    batch: Batch,
    runtime: Runtime,
    accumulation: int = 1,
    clip: float | None = None,
) -> dict[str, Tensor]:
    """Returns this process's part of the logged terms, and of the total as `loss`."""
    accelerator = runtime.accelerator
    optimiser.zero_grad()
    losses = []
    for part, shard in enumerate(own_shards(batch, runtime, accumulation)):
        with accelerator.no_sync(network) if part < accumulation - 1 else nullcontext():
            losses.append(loss_of(network, shard))
            # Gradients are averaged over the processes, and their sum is wanted.
            accelerator.backward(losses[-1].value * runtime.world_size)

    divisor: Tensor | float = 1.0
    if weights := [loss.weight for loss in losses if loss.weight is not None]:
        divisor = runtime.total(torch.stack(weights).sum()).clamp(min=1e-12)
        for parameter in network.parameters():
            if parameter.grad is not None:
                parameter.grad /= divisor
    if clip is not None:
        accelerator.clip_grad_norm_(network.parameters(), clip)
    optimiser.step()

    terms = [loss.terms | {"loss": loss.value} for loss in losses]
    return {name: torch.stack([part[name].detach() for part in terms]).sum() / divisor for name in terms[0]}
