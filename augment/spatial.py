"""Crop, flip and cutout as whole-batch tensor operations. `draws` are uniform numbers on the CPU, a row an image."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from augment.transfer import to_device


def crop_and_flip(images: Tensor, draws: Tensor, padding: int, flip: bool) -> Tensor:
    """Pad with black and crop at the offset in `draws[:, :2]`; mirror where `draws[:, 2]` is below a half."""
    count, channels, height, width = images.shape
    padded = F.pad(images, [padding] * 4).contiguous()
    if images.device.type != "cpu":
        return gathered_crops(padded, draws, padding, flip)
    tall, wide = padded.shape[-2:]
    top, left = (draws[:, :2] * (2 * padding + 1)).long().unbind(1)
    source = torch.arange(count)
    if flip:
        mirrored = (draws[:, 2] < 0.5).nonzero()[:, 0]
        padded.index_copy_(0, mirrored, padded.index_select(0, mirrored).flip(-1))
    corners = source * channels * tall * wide + top * wide + left
    planes = torch.arange(channels) * tall * wide
    # Every crop is a window of the flat buffer, so one indexed read copies whole rows at a time.
    windows = padded.as_strided((padded.numel() - (height - 1) * wide - width + 1, height, width), (1, wide, 1))
    crops = windows.index_select(0, (corners[:, None] + planes).flatten())
    return rearrange(crops, "(n c) h w -> n c h w", c=channels)


def gathered_crops(padded: Tensor, draws: Tensor, padding: int, flip: bool) -> Tensor:
    """The same by two gathers. A GPU needs no help with rows, and MPS would copy all the overlapping windows."""
    count, channels, tall, wide = padded.shape
    top, left = (draws[:, :2, None] * (2 * padding + 1)).long().unbind(1)
    rows, columns = top + torch.arange(tall - 2 * padding), left + torch.arange(wide - 2 * padding)
    if flip:
        columns = torch.where(draws[:, 2:3] < 0.5, wide - 1 - columns, columns)
    rows, columns = to_device(rows, padded.device), to_device(columns, padded.device)
    strips = padded.gather(2, rows[:, None, :, None].expand(count, channels, -1, wide))
    return strips.gather(3, columns[:, None, None].expand(count, channels, strips.shape[2], -1))


def cutout(images: Tensor, draws: Tensor, share: float) -> Tensor:
    """Blacken a box of `share` of each side, centred at `draws[:, :2]`. It may reach over the edge."""
    draws = to_device(draws, images.device)
    inside = []
    for axis, length in enumerate(images.shape[-2:]):
        side = round(share * length)
        start = (draws[:, axis, None] * length).long() - side // 2
        offset = torch.arange(length, device=images.device) - start
        inside.append(((offset >= 0) & (offset < side)).to(images.dtype))
    return images * (1 - rearrange(inside[0], "n h -> n 1 h 1") * rearrange(inside[1], "n w -> n 1 1 w"))
