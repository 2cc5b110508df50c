"""Two networks as one module, for methods in which each teaches the other."""

from torch import Tensor, nn


class Pair(nn.Module):
    def __init__(self, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.first, self.second = first, second

    def forward(self, inputs: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        return self.first(inputs[0]).float(), self.second(inputs[1]).float()
