"""Whether one picture is a copy of another: resized, recompressed, mirrored, or cropped to 60% of each side or more.

Features cannot tell a copy from a second photo of the same thing. Fine detail can: only in a copy does it line up.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

# Each is a window's centre and half its length, on an axis that runs from -1 to 1.
_WINDOWS = torch.tensor([((2 * shift - cut) / 10, 1 - cut / 10) for cut in range(5) for shift in range(cut + 1)])
_COARSE_SIDE, _STEPS = 12, 4
_LEAST_COARSE_MATCH = 0.98


def _axis(side: int) -> Tensor:
    return (torch.arange(side) + 0.5) * 2 / side - 1


def _sampler(windows: Tensor, side: int, source: int) -> Tensor:
    """Matrices [..., side, source] that resample an axis to a window, blurred by half a new pixel."""
    centre, half = windows[..., :1, None], windows[..., 1:, None]
    offsets = (centre + half * _axis(side)[:, None] - _axis(source)) * side / half
    return (-offsets.square() / 2).clamp(min=-20).softmax(-1)


def _cut(pictures: Tensor, windows: Tensor, side: int) -> Tensor:
    """`windows` is [pictures, 2, 2]: one down and one across."""
    down, across = _sampler(windows, side, pictures.shape[-1]).unbind(1)
    return down @ pictures @ across.mT


def _whole(pictures: Tensor, side: int) -> Tensor:
    sampler = _sampler(_WINDOWS[0], side, pictures.shape[-1])
    return sampler @ pictures @ sampler.T


def _unit(pictures: Tensor) -> Tensor:
    flat = pictures.flatten(-2)
    return F.normalize(flat - flat.mean(-1, keepdim=True), dim=-1, eps=1e-2)


def _best_windows(wholes: Tensor, parts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best correlation, its windows, and whether the part is mirrored."""
    samplers = _sampler(_WINDOWS, _COARSE_SIDE, wholes.shape[-1])
    rows = samplers.flatten(0, 1) @ wholes @ samplers.flatten(0, 1).T
    cuts = rearrange(rows, "n (a i) (b j) -> n (a b) (i j)", i=_COARSE_SIDE, j=_COARSE_SIDE)
    spreads = (cuts.norm(dim=-1).square() - cuts.sum(-1).square() / _COARSE_SIDE**2).clamp(min=10).sqrt()
    small = _whole(parts, _COARSE_SIDE)
    match, best = (cuts @ _unit(torch.stack([small, small.flip(-1)], 1)).mT / spreads[..., None]).flatten(1).max(1)
    windows = torch.stack([_WINDOWS[best // 2 // len(_WINDOWS)], _WINDOWS[best // 2 % len(_WINDOWS)]], 1)
    return match, windows, best % 2 == 1


def _refined(wholes: Tensor, parts: Tensor, windows: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """The windows after some Gauss-Newton steps, and the correlation before the last."""
    target, axis = _unit(_whole(parts, side)), _axis(side)
    for _ in range(_STEPS):
        cut = _unit(_cut(wholes, windows, side))
        down, across = torch.gradient(cut.unflatten(1, (side, side)), spacing=2 / side, dim=(1, 2))
        slopes = torch.stack([down, down * axis[:, None], across, across * axis], 1).flatten(2)
        step = torch.linalg.solve(slopes @ slopes.mT + 1e-3 * torch.eye(4), slopes @ (target - cut)[..., None])
        windows = windows + windows[..., 1:] * step.view(-1, 2, 2).clamp(-0.1, 0.1)
    return windows, (cut * target).sum(1)


def _detail(pictures: Tensor) -> Tensor:
    return _unit(pictures[:, 1:-1, 1:-1] - F.avg_pool2d(pictures[:, None], 3, 1)[:, 0])


class Placement(NamedTuple):
    """Where one picture lies in the other."""

    first_is_whole: bool
    mirrored: bool
    windows: list[list[float]]
    """Down, and then across."""


@torch.no_grad()
def placement(first: Tensor, second: Tensor) -> Placement:
    """For two grey squares, to a fraction of their pixels."""
    both = torch.stack([first, second])
    small = F.adaptive_avg_pool2d(both, 2 * _COARSE_SIDE)
    match, windows, mirrored = _best_windows(small, small.flip(0))
    whole = int(match.argmax())
    is_mirrored = bool(mirrored[whole])
    part, windows = both[1 - whole].flip(-1) if is_mirrored else both[1 - whole], windows[whole, None]
    for side in (_COARSE_SIDE, 2 * _COARSE_SIDE, len(first) // 4, len(first) // 2):
        windows = _refined(both[whole, None], part[None], windows, side)[0]
    centres, halves = windows[0].unbind(1)
    if halves.prod() > 1:  # a slight crop, of which the coarse match took the wrong one for the whole
        signs = torch.tensor([1.0, -1.0 if is_mirrored else 1.0])
        whole, windows = 1 - whole, torch.stack([-signs * centres / halves, 1 / halves], 1)[None]
    return Placement(whole == 0, is_mirrored, windows[0].tolist())


@torch.no_grad()
def likeness(first: Tensor, second: Tensor) -> Tensor:
    """For pairs of square pictures, the correlation of their fine detail once they are aligned."""
    both, found = torch.stack([first, second]), torch.zeros(len(first))
    small = F.adaptive_avg_pool2d(both.mean(2), 2 * _COARSE_SIDE)
    either_way = _best_windows(small.flatten(0, 1), small.flip(0).flatten(0, 1))
    match, windows, mirrored = (values.unflatten(0, (2, -1)) for values in either_way)
    whole, pairs = match.argmax(0), torch.arange(len(first))
    windows, mirrored, parts = windows[whole, pairs], mirrored[whole, pairs, None, None], small[1 - whole, pairs]
    windows, match = _refined(small[whole, pairs], torch.where(mirrored, parts.flip(-1), parts), windows, _COARSE_SIDE)
    if not len(pairs := pairs[match > _LEAST_COARSE_MATCH]):
        return found
    wholes, parts, windows = both[whole[pairs], pairs], both[1 - whole[pairs], pairs], windows[pairs]
    parts = torch.where(mirrored[pairs, None], parts.flip(-1), parts)
    greys, finest = (wholes.mean(1), parts.mean(1)), max(first.shape[-1] // 2, 2 * _COARSE_SIDE)
    for side in sorted({2 * _COARSE_SIDE, finest}):
        windows = _refined(*greys, windows, side)[0]
    detail = (_detail(_cut(greys[0], windows, finest)) * _detail(_whole(greys[1], finest))).sum(1)
    # The same design in another colour is another picture.
    colours = torch.stack([_cut(channel, windows, _COARSE_SIDE) for channel in wholes.unbind(1)], 1)
    colour = (_unit(colours.flatten(1, 2)) * _unit(_whole(parts, _COARSE_SIDE).flatten(1, 2))).sum(1)
    found[pairs] = detail.minimum(colour)
    return found
