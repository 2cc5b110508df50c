"""Values per sample, noted during an epoch by whichever process visits the sample."""

import torch
from torch import Tensor

from cores_star.engine.runtime import Runtime


class Tally:
    def __init__(self, runtime: Runtime, shape: tuple[int, ...], device: torch.device) -> None:
        self._runtime, self._sums = runtime, torch.zeros(shape, device=device)

    def add(self, index: Tensor, values: Tensor) -> None:
        self._sums.index_add_(0, index, values)

    def so_far(self) -> Tensor:
        return self._runtime.total(self._sums.clone())

    def restore(self, sums: Tensor) -> None:
        if self._runtime.is_main:
            self._sums.copy_(sums)

    def collect(self) -> Tensor:
        """All processes' values, and a fresh start. With one visit an epoch, sums over zeros are exact."""
        sums = self.so_far()
        self._sums.zero_()
        return sums
