"""How a transformers model wants its pixels, found by showing plain colours to its own image processor."""

import numpy as np
from PIL import Image

from cores_star.common.console import warn

_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def pixel_preparation(name: str) -> tuple[list[float], list[float], list[int] | None]:
    """Mean and deviation of the model's channels, for values in [0, 1], and their order if it is not RGB."""
    from transformers import AutoImageProcessor

    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except OSError:
        warn(f"{name} comes without an image processor. Assuming RGB with ImageNet's mean and deviation.")
        return *_IMAGENET, None

    def prepared(colour: str) -> np.ndarray:
        pixels = processor(images=Image.new("RGB", (256, 256), colour), return_tensors="pt")["pixel_values"][0]
        if pixels.ndim != 3 or len(pixels) != 3:
            raise ValueError("its processor does not give three-channel images")
        return pixels.flatten(1).double().numpy()

    black = prepared("#000")
    changes = np.stack([prepared(colour) for colour in ("#f00", "#0f0", "#00f")]) - black
    place = np.abs(changes).sum((0, 1)).argmax()  # not in any padding
    order = np.abs(changes[..., place]).argmax(0)
    std = 1 / changes[order, range(3), place]
    mean = -black[:, place] * std
    return mean.round(5).tolist(), std.round(5).tolist(), None if order.tolist() == [0, 1, 2] else order.tolist()
