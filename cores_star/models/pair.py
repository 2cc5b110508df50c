"""Two networks as one module, for methods in which each teaches the other."""

import copy

from torch import Tensor, nn


class Pair(nn.Module):
    """`first` is the one that is scored and exported. Its peer is a copy with other weights."""

    def __init__(self, first: nn.Module, peer_weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.first, self.second = first, copy.deepcopy(first)
        self.second.load_state_dict(peer_weights)

    def forward(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return self.first(inputs[0]).float(), self.second(inputs[1]).float()
