"""Logits for many images, with the work shared between the processes."""

from collections.abc import Callable

import torch
from torch import Tensor

from cores_star.common.console import progress
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views


@torch.no_grad()
def logits_of(
    model: Callable[[Tensor], Tensor], views: Views, classes: int, runtime: Runtime, index: Tensor | None = None
) -> Tensor:
    """Each row is computed by one process and summed into place, so nothing is padded or counted twice."""
    index = torch.arange(len(views)) if index is None else index
    logits = torch.zeros(len(index), classes, device=views.device)
    size = views.evaluation_batch
    starts = range(runtime.rank * size, len(index), runtime.world_size * size)
    for start in progress(starts, "Evaluating", len(starts), "batch"):
        logits[start : start + size] = model(views.plain(index[start : start + size]))
    return runtime.total(logits)
