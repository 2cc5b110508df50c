"""An epoch's order of samples, from its seeded generator alone."""

import torch
from torch import Tensor

from augment import DRAWS_PER_IMAGE
from cores_star.engine.objective import Rows


def rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each entry's rank in its group, from 0 for the lowest value."""
    order = values.argsort(stable=True)
    order = order[groups[order].argsort(stable=True)]
    sizes = groups.bincount()
    ranks = torch.empty_like(order)
    ranks[order] = torch.arange(len(order), device=order.device) - (sizes.cumsum(0) - sizes)[groups[order]]
    return ranks


def shuffled(index: Tensor, generator: torch.Generator) -> Tensor:
    return index[torch.randperm(len(index), generator=generator)]


def stratified(index: Tensor, labels: Tensor, generator: torch.Generator) -> Tensor:
    """An order in which every stretch holds the classes in proportion."""
    index = shuffled(index, generator)
    index = index[labels[index].argsort(stable=True)]
    groups = labels[index]
    places = rank_within(groups, torch.arange(len(index))) + torch.rand(len(index), generator=generator)
    return index[(places / groups.bincount()[groups]).argsort(stable=True)]


def cycled(index: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` samples, going through all of `index` before any repeats."""
    return torch.cat([shuffled(index, generator) for _ in range(-(-count // len(index)))])[:count]


def cut(order: Tensor, size: int, generator: torch.Generator) -> list[Rows]:
    """Into as few batches of at most `size` as it takes, evenly, so that none is too small for a step."""
    parts, room = order.tensor_split(-(-len(order) // size)), min(size, len(order))
    draws = torch.rand(len(order), DRAWS_PER_IMAGE, generator=generator).tensor_split(len(parts))
    return [Rows(part, own, torch.ones(len(part)), len(part), room) for part, own in zip(parts, draws, strict=True)]
