"""A moving average of a network's weights. It smooths out the jitter of a high learning rate."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """It takes in BatchNorm's statistics too. With a `span` of 0 it holds nothing, and changes nothing."""

    def __init__(self, network: nn.Module, span: float) -> None:
        """`span` is the share of the stage that it looks back on."""
        self.span = span
        self.network = copy.deepcopy(network).eval().requires_grad_(False) if span else None
        """The copy that holds the average, and can predict while the original trains."""
        own, followed = (self.network.state_dict() if self.network else {}), network.state_dict()
        fixed = {name for name, parameter in network.named_parameters() if not parameter.requires_grad}
        self.tensors = {name: value for name, value in own.items() if value.is_floating_point() and name not in fixed}
        self._followed = [followed[name] for name in self.tensors]
        self.statistics = [self.tensors[name] for name, _ in network.named_buffers() if name in self.tensors]

    def weight(self, progress: float) -> float:
        """Of a step that makes this share of the stage."""
        return min(progress / self.span, 1.0) if self.span else 0.0

    def update(self, weight: float | Tensor) -> None:
        if averages := list(self.tensors.values()):
            # Unlike `_foreach_lerp_`, these stay a few kernels when the weight is on the device.
            moves = torch._foreach_sub(self._followed, averages)
            torch._foreach_mul_(moves, weight)
            torch._foreach_add_(averages, moves)

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(saved[name])

    @contextmanager
    def in_place(self, *, for_good: bool = False) -> Iterator[None]:
        """The original network has the averaged weights, and then its own again unless `for_good`."""
        own = [] if for_good else [tensor.clone() for tensor in self._followed]
        if self.tensors:
            torch._foreach_copy_(self._followed, list(self.tensors.values()))
        try:
            yield
        finally:
            if own:
                torch._foreach_copy_(self._followed, own)
