"""The weak and the strong view of a batch.

Both take [images, 1 or 3, height, width], uint8 or float in [0, 1], and return the same type on the same device.
A view is a pure function of an image and its row of `draws`, so a batch can be sharded without changing it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from augment.operations import apply_operations, to_bytes
from augment.policies import POLICIES
from augment.spatial import crop_and_flip, cutout

DRAWS_PER_IMAGE = 10


@dataclass(frozen=True, kw_only=True)
class Weak:
    """A random crop after `padding` black pixels, and a random mirror image."""

    padding: int = 4
    flip: bool = True

    def __call__(
        self, images: Tensor, *, generator: torch.Generator | None = None, draws: Tensor | None = None
    ) -> Tensor:
        draws = _checked_draws(images, generator, draws)
        return crop_and_flip(images, draws, self.padding, self.flip) if len(images) else images


@dataclass(frozen=True, kw_only=True)
class Strong:
    """Two operations of `policy`, the weak view's crop and flip, and a cutout of that share of each side."""

    policy: str = "autoaugment"
    padding: int = 4
    flip: bool = True
    cutout: float = 0.5

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise ValueError(f"Unknown policy {self.policy!r}: choose {' or '.join(POLICIES)}.")

    def __call__(
        self, images: Tensor, *, generator: torch.Generator | None = None, draws: Tensor | None = None
    ) -> Tensor:
        draws = _checked_draws(images, generator, draws)
        if not len(images):
            return images
        floating = images.is_floating_point()
        views = to_bytes(images.float().clamp(0, 1)) if floating else images
        with torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
            views = apply_operations(views, *POLICIES[self.policy](draws[:, 5:]))
        views = cutout(crop_and_flip(views, draws, self.padding, self.flip), draws[:, 3:5], self.cutout)
        return (views / 255).to(images.dtype) if floating else views


def _checked_draws(images: Tensor, generator: torch.Generator | None, draws: Tensor | None) -> Tensor:
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise ValueError(f"Expected images of shape [count, 1 or 3, height, width], not {list(images.shape)}.")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise ValueError(f"Expected uint8 images, or floats in [0, 1], not {images.dtype}.")
    return torch.rand(len(images), DRAWS_PER_IMAGE, generator=generator) if draws is None else draws
