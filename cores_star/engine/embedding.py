"""Running a frozen backbone in less than float32, where that is faster and gives nearly the same features."""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor, nn

from cores_star.common.console import say, warn
from cores_star.common.errors import brief
from cores_star.common.files import write_bytes
from cores_star.engine.runtime import has_bf16, has_gpu

Embedder = Callable[[Tensor], Tensor]
_FEWEST_FOR_INT8 = 1000  # fewer would not repay the conversion
_LEAST_COSINE = 0.97


def fastest_embedding(images: int) -> str:
    if has_bf16():
        return "bf16"
    return "int8" if not has_gpu() and images >= _FEWEST_FOR_INT8 and find_spec("onnxruntime") else "fp32"


@torch.no_grad()
def embedder(encoder: nn.Sequential, precision: str, device: torch.device, home: Path) -> Embedder:
    """From images in [0, 1] to features. Falls back to float32 if the backbone does not bear `precision`."""
    if precision == "fp32" or (precision == "int8" and device.type != "cpu"):
        return encoder
    from sklearn.datasets import load_sample_images

    preprocess, body = encoder
    # The same two photos for everyone, so that cached features do not depend on the data that came first.
    photos = torch.stack([torch.tensor(photo) for photo in load_sample_images().images]).permute(0, 3, 1, 2) / 255
    prepared = preprocess(photos).contiguous() if device.type == "cpu" else preprocess(photos.to(device))
    try:
        fast = (
            _int8(body, prepared[:1], home)
            if precision == "int8"
            else torch.autocast(device.type, torch.bfloat16)(body.forward)
        )
        if not torch.cosine_similarity(fast(prepared).float(), body(prepared)).min() >= _LEAST_COSINE:
            raise ValueError("its features would change too much")
    except Exception as error:
        warn(f"This backbone cannot run in {precision} ({brief(error)}). Using fp32, which is slower.")
        return encoder
    return lambda images: fast(preprocess(images)).float()


def _int8(body: nn.Module, example: Tensor, home: Path) -> Embedder:
    from cores_star.models.int8 import Int8Body, quantised

    path = home / "int8.onnx"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(home / ".lock"):
        if not path.exists():
            say("Converting the backbone to 8 bits. This takes about 20 seconds.")
            write_bytes(path, quantised(body, example))
    return Int8Body(path.read_bytes())
