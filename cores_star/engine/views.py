"""Network inputs by sample index: augmented pixels, or a frozen backbone's cached features."""

import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from augment import Strong, Weak
from augment.transfer import to_device
from cores_star.settings.config import AugmentConfig
from cores_star.store.stacks import MOST_IN_MEMORY, DiskStack, Stack, chunks, stacked

_MOST_LOADED = 2**31  # on its way to a GPU
_BYTES_A_THREAD = 2**21


class Views(Protocol):
    """`weak` and `strong` give pixels as bytes, which `as_input` converts."""

    device: torch.device
    evaluation_batch: int
    bytes_each: int

    def __len__(self) -> int: ...
    def plain(self, index: Tensor) -> Tensor: ...
    def weak(self, index: Tensor, draws: Tensor) -> Tensor: ...
    def strong(self, index: Tensor, draws: Tensor) -> Tensor: ...


def as_input(view: Tensor) -> Tensor:
    return view if view.is_floating_point() else view / 255


def augmentations(config: AugmentConfig, side: int) -> tuple[Weak, Strong]:
    # Without any shift, a network learns small images by heart.
    padding = max(round(config.padding * side), int(config.padding > 0))
    return (
        Weak(padding=padding, flip=config.flip),
        Strong(policy=config.policy, padding=padding, flip=config.flip, cutout=config.cutout),
    )


def evaluation_batch(height: int, width: int, device: torch.device) -> int:
    """A CPU is fastest on batches that fit its cache, and a GPU on those that fill it."""
    return min(max(2**18 // (height * width), 8), 1024) * (1 if device.type == "cpu" else 8)


def _resident(values: Stack, device: torch.device) -> Tensor | DiskStack:
    """On a GPU if that leaves it room to train; otherwise where they are, to be copied over a batch at a time."""
    room = 0.4 * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None
    if isinstance(values, DiskStack) and values.nbytes > min(room or 0, _MOST_LOADED):
        return values
    with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which is only read here
        tensor = torch.from_numpy(values[:])
    return tensor if room is not None and values.nbytes > room else tensor.to(device)


def _gather(values: Tensor | DiskStack, index: Tensor, device: torch.device) -> Tensor:
    if isinstance(values, Tensor):
        rows = values.index_select(0, to_device(index, values.device))
    else:
        rows = _read(values, index.numpy())
    return to_device(rows, device)


def _read(values: DiskStack, index: np.ndarray) -> Tensor:
    """A large batch is read on several threads, which also keeps a disk busy."""
    rows = np.empty((len(index), *values.row_shape), values.dtype)
    threads = min(torch.get_num_threads(), rows.nbytes // _BYTES_A_THREAD)
    if threads < 2:
        return torch.from_numpy(values[index])
    flat = rows.reshape(len(index), -1).view(np.uint8)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(values.read, np.array_split(values.places[index], threads), np.array_split(flat, threads)))
    return torch.from_numpy(rows)


class PixelViews:
    def __init__(self, images: Stack, config: AugmentConfig, device: torch.device) -> None:
        self.device, self.images = device, _resident(images, device)
        self.evaluation_batch = evaluation_batch(images.shape[-2], images.shape[-1], device)
        self._weak, self._strong = augmentations(config, min(images.shape[-2:]))
        self.bytes_each = math.prod(images.shape[1:])

    def __len__(self) -> int:
        return len(self.images)

    def read(self, index: Tensor) -> Tensor:
        return _gather(self.images, index, self.device)

    def plain(self, index: Tensor) -> Tensor:
        return self.read(index) / 255

    def weak(self, index: Tensor, draws: Tensor) -> Tensor:
        return self._weak(self.read(index), draws=draws)

    def strong(self, index: Tensor, draws: Tensor) -> Tensor:
        return self._strong(self.read(index), draws=draws)


class FeatureViews:
    """A frozen backbone has embedded only the unchanged image, which stands in for every view."""

    evaluation_batch = 8192

    def __init__(self, features: Stack, device: torch.device) -> None:
        self.device, self.stored, self.bytes_each = device, features, 4 * math.prod(features.shape[1:])

    @torch.no_grad()
    def mapped(self, function: Callable[[Tensor], Tensor]) -> "FeatureViews":
        parts = (function(torch.tensor(self.stored[rows]).to(self.device)) for rows in chunks(self.stored))
        return FeatureViews(stacked((part.cpu().numpy() for part in parts), len(self), "features"), self.device)

    @cached_property
    def features(self) -> Stack:
        return self.stored[:] if self.stored.nbytes <= MOST_IN_MEMORY else self.stored

    @cached_property
    def _features(self) -> Tensor | DiskStack:
        return _resident(self.features, self.device)

    def __len__(self) -> int:
        return len(self.stored)

    def plain(self, index: Tensor) -> Tensor:
        return _gather(self._features, index, self.device)

    def weak(self, index: Tensor, draws: Tensor) -> Tensor:
        return self.plain(index)

    strong = weak
