"""Network inputs by sample index: augmented pixels, or a frozen backbone's cached features."""

import warnings
from collections.abc import Callable
from functools import cache
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from augment import Strong, Weak
from augment.transfer import to_device
from cores_star.engine.objective import Rows
from cores_star.settings.config import AugmentConfig


class Views(Protocol):
    device: torch.device
    evaluation_batch: int

    def __len__(self) -> int: ...
    def plain(self, index: Tensor) -> Tensor: ...
    def weak(self, rows: Rows) -> Tensor: ...
    def strong(self, rows: Rows) -> Tensor: ...


def augmentations(config: AugmentConfig, side: int) -> tuple[Weak, Strong]:
    padding = round(config.padding * side)
    return (
        Weak(padding=padding, flip=config.flip),
        Strong(policy=config.policy, padding=padding, flip=config.flip, cutout=config.cutout),
    )


def evaluation_batch(height: int, width: int) -> int:
    return min(max(2**18 // (height * width), 8), 1024)


def _resident(values: Tensor, device: torch.device) -> Tensor:
    """On the device if that leaves it room to train; otherwise batches are copied over one by one."""
    if device.type == "cuda" and values.nbytes > 0.4 * torch.cuda.mem_get_info(device)[0]:
        return values
    return values.to(device)


def _gather(values: Tensor, index: Tensor, device: torch.device) -> Tensor:
    return to_device(values.index_select(0, to_device(index, values.device)), device)


class PixelViews:
    def __init__(self, images: np.ndarray, config: AugmentConfig, device: torch.device) -> None:
        self.device = device
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory, which is only read here
            self.images = _resident(torch.from_numpy(images), device)
        self.evaluation_batch = evaluation_batch(*images.shape[-2:])
        self._weak, self._strong = augmentations(config, min(images.shape[-2:]))

    def __len__(self) -> int:
        return len(self.images)

    def plain(self, index: Tensor) -> Tensor:
        return _gather(self.images, index, self.device) / 255

    def weak(self, rows: Rows) -> Tensor:
        return self._weak(_gather(self.images, rows.index, self.device), draws=rows.draws) / 255

    def strong(self, rows: Rows) -> Tensor:
        return self._strong(_gather(self.images, rows.index, self.device), draws=rows.draws) / 255


class FeatureViews:
    """The unchanged image serves as the weak view. A strong view is stored as the shift that it gives the features.

    `embed_strong` is called when the first strong view is needed. It gives shifts, [owners, views, size], and their
    owners' rows. Any other image borrows a shift at random.
    """

    evaluation_batch = 8192

    def __init__(
        self, features: Tensor, device: torch.device, embed_strong: Callable[[], tuple[Tensor, list[int]]] | None
    ) -> None:
        self.device = device
        self.features = _resident(features, device)

        @cache
        def shifts() -> tuple[Tensor, Tensor] | None:
            if embed_strong is None:
                return None
            values, owners = embed_strong()
            own = torch.full((len(features),), -1)
            own[owners] = torch.arange(len(owners))
            return _resident(values, device), own

        self._shifts = shifts

    def __len__(self) -> int:
        return len(self.features)

    def plain(self, index: Tensor) -> Tensor:
        return _gather(self.features, index, self.device)

    def weak(self, rows: Rows) -> Tensor:
        return self.plain(rows.index)

    def strong(self, rows: Rows) -> Tensor:
        if (found := self._shifts()) is None:
            return self.plain(rows.index)
        shifts, own_shift = found
        owners, views = shifts.shape[:2]
        own, borrowed = own_shift[rows.index], (rows.draws[:, 1] * owners).long()
        chosen = own.where(own >= 0, borrowed) * views + (rows.draws[:, 0] * views).long()
        return self.plain(rows.index) + _gather(shifts.flatten(0, 1), chosen, self.device)
