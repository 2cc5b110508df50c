"""Small networks that learn in a few epochs: fixed whitening filters, early pooling, identity initialisation."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from cores_star.models.toom_cook import SmallMapConvolution

_WHITENING_COMPONENTS = 16
_PATCH = 3
_EIGENVALUE_FLOOR = 5e-4
_MOST_PATCHES = 200_000


class Whitening(nn.Module):
    """Projects patches on their principal components, with both signs. Being fixed, it needs no backward pass."""

    filters: Tensor

    def __init__(self, channels: int, side: int, most_unstrided: int = 16) -> None:
        super().__init__()
        self.stride = 2 if side > most_unstrided else 1
        components = min(_WHITENING_COMPONENTS, channels * _PATCH**2)
        self.register_buffer("filters", torch.zeros(2 * components, channels, _PATCH, _PATCH))

    def fit(self, images: Tensor) -> None:
        images = images[:: 1 + len(images) * images[0, 0].numel() // (self.stride**2 * _MOST_PATCHES)]
        patches = rearrange(F.unfold(images, _PATCH, stride=self.stride), "n d p -> (n p) d").double()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        whitened = (directions / (variances + _EIGENVALUE_FLOOR).sqrt()).T[-len(self.filters) // 2 :]
        self.filters.copy_(torch.cat([whitened, -whitened]).reshape(self.filters.shape))

    def forward(self, images: Tensor) -> Tensor:
        return F.conv2d(images, self.filters, stride=self.stride, padding=1).relu_()


def _layer(inputs: int, outputs: int, *, pool: bool = False) -> nn.Sequential:
    convolution = SmallMapConvolution(inputs, outputs)
    nn.init.dirac_(convolution.weight[:inputs])
    norm = nn.BatchNorm2d(outputs, momentum=0.3)
    norm.weight.requires_grad_(False)  # the next layer's normalisation makes a scale redundant
    return nn.Sequential(convolution, nn.MaxPool2d(2) if pool else nn.Identity(), norm, nn.ReLU(inplace=True))


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(_layer(width, width), _layer(width, width))

    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class _WhitenedNet(nn.Module):
    def __init__(self, whitening: Whitening, layers: list[nn.Module], features: int, classes: int) -> None:
        super().__init__()
        self.whitening = whitening
        self.body = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(features, classes, bias=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(self.whitening(images)))


class FastNet(_WhitenedNet):
    def __init__(self, channels: int, side: int, classes: int, width: int) -> None:
        whitening = Whitening(channels, side)
        layers: list[nn.Module] = [
            _layer(len(whitening.filters), width, pool=side >= 8),
            _layer(width, width),
            _layer(width, 2 * width, pool=side >= 4),
            _layer(2 * width, 2 * width),
            _layer(2 * width, 4 * width),
        ]
        super().__init__(whitening, layers, 4 * width, classes)


class FastResNet(_WhitenedNet):
    """It starts at twice the resolution, which buys more than width does, and has shortcuts on the small maps."""

    def __init__(self, channels: int, side: int, classes: int, width: int) -> None:
        whitening = Whitening(channels, side, most_unstrided=32)
        layers: list[nn.Module] = [
            _layer(len(whitening.filters), width, pool=side >= 16),
            _layer(width, 2 * width, pool=side >= 8),
            _Residual(2 * width),
            _layer(2 * width, 4 * width, pool=side >= 4),
            _Residual(4 * width),
        ]
        super().__init__(whitening, layers, 4 * width, classes)
