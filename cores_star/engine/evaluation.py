"""A network's answers for many images, with the work shared between the processes."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import torch
from torch import Tensor, nn

from cores_star.common.console import progress
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.store.stacks import Stack, stacked

Work = Callable[[Tensor, Tensor], Tensor]
"""From some unchanged images and their rows to a result for each."""


@torch.no_grad()
def _parts(work: Work, views: Views, runtime: Runtime, index: Tensor) -> Iterator[Tensor]:
    """In order, on the CPU. Each row is computed by one process and summed into place, so none counts twice."""
    size = views.evaluation_batch
    rounds = index.split(size * runtime.world_size)
    for rows in progress(rounds, "Evaluating", len(rounds), "batch"):
        place = slice(runtime.rank * size, (runtime.rank + 1) * size)
        own = rows[place] if len(rows[place]) else rows[:1]  # an idle process still needs the results' shape
        found = work(views.plain(own), own)
        part = found.new_zeros(len(rows), *found.shape[1:])
        part[place] = found[: len(rows[place])]
        yield runtime.total(part).cpu()


def per_image(work: Work, views: Views, runtime: Runtime, index: Tensor | None = None) -> Tensor:
    """`work` should give a few numbers an image: the logits of a large set would not fit in memory."""
    return torch.cat(list(_parts(work, views, runtime, torch.arange(len(views)) if index is None else index)))


def last_features(network: nn.Module, inputs: Tensor, classes: int) -> Tensor:
    """What the last linear layer is given; for a network that does not end in one, its logits."""
    given: list[Tensor] = []
    heads = [layer for layer in network.modules() if isinstance(layer, nn.Linear) and layer.out_features == classes]
    with heads[-1].register_forward_pre_hook(lambda _, inputs: given.extend(inputs)) if heads else nullcontext():
        logits = network(inputs)
    return (given[-1] if given and given[-1].shape[:-1] == logits.shape[:1] else logits).float()


def stack_of(work: Work, views: Views, runtime: Runtime) -> Stack:
    """For features, which may not fit in memory."""
    parts = _parts(work, views, runtime, torch.arange(len(views)))
    return stacked((part.numpy() for part in parts), len(views), "features")


def features_of(network: nn.Module, views: Views, classes: int, runtime: Runtime) -> Stack:
    return stack_of(lambda batch, _: last_features(network, batch, classes), views, runtime)
