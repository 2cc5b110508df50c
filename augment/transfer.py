"""Copying small tensors to the images' device."""

import torch
from torch import Tensor


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Without waiting on CUDA alone: on MPS, such a copy of a temporary can read freed memory."""
    return values.to(device, non_blocking=device.type == "cuda")
