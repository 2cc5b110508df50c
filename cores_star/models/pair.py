"""Two networks as one module, for methods in which each teaches the other."""

import copy

import torch
from torch import Tensor, nn


class Pair(nn.Module):
    """`first` is the one that is scored and exported. Its peer is a copy with other weights."""

    def __init__(self, first: nn.Module, peer_weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.first, self.second = first, copy.deepcopy(first)
        self.second.load_state_dict(peer_weights)
        # A head starts from zeros, and a user's network from its one set of weights. Equal peers teach nothing.
        if all(map(torch.equal, first.parameters(), self.second.parameters())):
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(0)
                for layer in [layer for layer in self.second.modules() if isinstance(layer, nn.Linear)][-1:]:
                    fresh = nn.Linear(layer.in_features, layer.out_features, layer.bias is not None)
                    layer.load_state_dict(fresh.state_dict())

    def forward(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return self.first(inputs[0]).float(), self.second(inputs[1]).float()
