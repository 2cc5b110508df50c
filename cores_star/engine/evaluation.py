"""Logits or features for many images, with the work shared between the processes."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn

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


@torch.no_grad()
def features_of(network: nn.Module, views: Views, classes: int, runtime: Runtime) -> Tensor:
    """What the last linear layer is given; for a network that does not end in one, its logits."""
    given: list[Tensor] = []
    heads = [layer for layer in network.modules() if isinstance(layer, nn.Linear) and layer.out_features == classes]

    def features(inputs: Tensor) -> Tensor:
        logits = network(inputs)
        found = given[-1] if given and given[-1].shape[:-1] == logits.shape[:1] else logits
        given.clear()
        return found

    with heads[-1].register_forward_pre_hook(lambda _, inputs: given.extend(inputs)) if heads else nullcontext():
        return logits_of(features, views, features(views.plain(torch.arange(1))).shape[1], runtime)
