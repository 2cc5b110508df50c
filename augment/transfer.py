"""Copying tensors to the images' device."""

import torch
from torch import Tensor


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """Without waiting for CUDA, which takes pinned memory. On MPS, such a copy of a temporary can read freed memory."""
    if device.type == "cuda" and values.is_cpu:
        return values.pin_memory().to(device, non_blocking=True)
    return values.to(device)
