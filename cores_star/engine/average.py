"""A moving average of a network's weights. It smooths out the jitter of a high learning rate."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """It takes in BatchNorm's statistics too. With a `span` of 0 it holds nothing, and changes nothing."""

    def __init__(self, network: nn.Module, span: float) -> None:
        """`span` is the share of the stage that it looks back on."""
        self.span = span
        state = network.state_dict() if span else {}
        self.tensors = {name: tensor.clone() for name, tensor in state.items() if tensor.is_floating_point()}
        self._followed = [state[name] for name in self.tensors]
        self.statistics = [self.tensors[name] for name, _ in network.named_buffers() if name in self.tensors]

    def update(self, progress: float) -> None:
        """After a step that made this share of the stage."""
        if self.span:
            torch._foreach_lerp_(list(self.tensors.values()), self._followed, min(progress / self.span, 1.0))

    def restore(self, saved: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(saved[name])

    @contextmanager
    def in_place(self, *, for_good: bool = False) -> Iterator[None]:
        """The network has the averaged weights, and then its own again unless `for_good`."""
        own = [(tensor, tensor.clone()) for tensor in self._followed if not for_good]
        for tensor, average in zip(self._followed, self.tensors.values(), strict=True):
            tensor.copy_(average)
        try:
            yield
        finally:
            for tensor, saved in own:
                tensor.copy_(saved)
