"""One optimiser step over a global batch, without waiting for the device."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Batch, Loss
from cores_star.engine.runtime import Runtime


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
    for part in range(accumulation):
        shard = tuple(
            rows.shard(part * runtime.world_size + runtime.rank, accumulation * runtime.world_size) for rows in batch
        )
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
