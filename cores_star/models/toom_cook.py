"""A 3x3 convolution of small maps by Toom-Cook multiplication, which is faster than PyTorch's on a CPU.

A row of pixels and a row of weights are polynomials, and convolving multiplies them. Both are evaluated at side + 2
points, the values multiplied, and the product interpolated. An 8x8 map then takes 100 multiplications for each pair of
channels instead of 576, and a 4x4 map 36 instead of 144.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

_MOST_SIDE = 8  # beyond it, interpolation magnifies rounding errors too much
# With less work than this, changing the basis costs more than it saves.
_FEWEST_IMAGES, _FEWEST_CHANNEL_PAIRS = 64, 2048


@cache
def _bases(side: int) -> list[np.ndarray]:
    """Evaluation of the pixels, evaluation of the weights, and interpolation without the two outer coefficients."""
    # Points spread evenly round the projective line keep the interpolation well conditioned.
    angles = (np.arange(side + 2)[:, None] + 0.5) * np.pi / (side + 2)

    def powers(count: int) -> np.ndarray:
        return np.sin(angles) ** np.arange(count) * np.cos(angles) ** np.arange(count)[::-1]

    bases = powers(side), powers(3)[:, ::-1], np.linalg.inv(powers(side + 2))[1:-1]
    return [basis.astype(np.float32) for basis in bases]


def _along_both_axes(basis: np.ndarray, values: Tensor) -> Tensor:
    """From [side, side, ...] to [points * points, ...], or back."""
    matrix, (after, before) = torch.from_numpy(basis), basis.shape
    rows = (matrix @ values.reshape(before, -1)).view(after, before, -1)
    return torch.bmm(matrix.expand(after, -1, -1), rows)


class SmallMapConvolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def _pays(self, maps: Tensor) -> bool:
        if torch.compiler.is_compiling() or torch.jit.is_tracing() or torch.is_autocast_enabled("cpu"):
            return False
        large = len(maps) >= _FEWEST_IMAGES and self.in_channels * self.out_channels >= _FEWEST_CHANNEL_PAIRS
        return large and maps.is_cpu and maps.dtype == torch.float32 and maps.shape[2] == maps.shape[3] <= _MOST_SIDE

    def forward(self, maps: Tensor) -> Tensor:
        if not self._pays(maps):
            return super().forward(maps)
        count, inputs, side, _ = maps.shape
        of_pixels, of_weights, back = _bases(side)
        pixels = _along_both_axes(of_pixels, maps.permute(2, 3, 0, 1)).view(-1, count, inputs)
        weights = torch.from_numpy(np.kron(of_weights, of_weights)) @ self.weight.permute(2, 3, 0, 1).reshape(9, -1)
        result = _along_both_axes(back, pixels @ weights.view(len(pixels), -1, inputs).mT)
        return result.view(side, side, count, -1).permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)
