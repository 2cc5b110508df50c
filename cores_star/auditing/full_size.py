"""Whether two pictures that look like copies agree at full size. A thumbnail hides a scratch, or a changed digit."""

import math

import numpy as np
import torch
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from cores_star.auditing.alignment import placement

_ALIGNED_SIDE = 256
LEAST_SIDE = 32  # a smaller picture has too little detail to tell a copy from a lookalike
_OVERHANG = 1.5  # pixels, by which a copy may seem to reach beyond its original
_BLUR = 1.5  # pixels; it evens out JPEG's noise and the differences between resampling filters
_SLACK = 0.5  # pixels
_CHANNEL_WEIGHTS = np.array([1, 0.4, 0.4], np.float32)  # JPEG keeps colour much more coarsely than brightness
# In grey levels. Noise is spread over the picture, so a mark must also stand out from it.
_LEAST_MARK, _PLAIN_MARK, _TIMES_THE_NOISE, _NOISE_PERCENTILE = 10, 48, 6, 95


def agree(first: Image.Image, second: Image.Image) -> bool:
    """One must show all of the other, and no spot of that may differ."""
    if first.size == second.size and first.tobytes() == second.tobytes():
        return True
    small = (np.array(image.resize((_ALIGNED_SIDE,) * 2, reducing_gap=2)) for image in (first, second))
    found = placement(*(torch.from_numpy(pixels).float().mean(-1) for pixels in small))
    whole, part = (first, second) if found.first_is_whole else (second, first)
    part = ImageOps.mirror(part) if found.mirrored else part
    (top, bottom), (left, right) = (
        ((centre - half + 1) / 2, (centre + half + 1) / 2) for centre, half in found.windows
    )
    box = left * whole.width, top * whole.height, right * whole.width, bottom * whole.height
    size = min(part.width, round(box[2] - box[0])), min(part.height, round(box[3] - box[1]))
    if min(size) < LEAST_SIDE or max(max(-left, right - 1) * size[0], max(-top, bottom - 1) * size[1]) > _OVERHANG:
        return False
    margin = math.ceil(max(0, -box[0], -box[1], box[2] - whole.width, box[3] - whole.height))
    cut = ImageOps.expand(whole, margin).resize(
        size, box=(box[0] + margin, box[1] + margin, box[2] + margin, box[3] + margin)
    )
    return not _has_mark(cut, part.resize(size))


def _has_mark(first: Image.Image, second: Image.Image) -> bool:
    edge = math.ceil(2 * _OVERHANG)
    one, other = (
        gaussian_filter(np.asarray(image.convert("YCbCr"), np.float32), _BLUR, truncate=2, axes=(0, 1))[
            edge:-edge, edge:-edge
        ]
        for image in (first, second)
    )
    # A copy may be brighter, or have more contrast.
    one, other = (pixels - pixels[::4, ::4].mean((0, 1)) for pixels in (one, other))
    one *= (other[::4, ::4, 0].std() + 1e-3) / (one[::4, ::4, 0].std() + 1e-3)
    # An edge that both have may lie a fraction of a pixel apart, or ring.
    slack = _SLACK * np.minimum(*(np.hypot(*np.gradient(pixels[..., 0])) for pixels in (one, other)))
    gaps = np.abs(one - other) * _CHANNEL_WEIGHTS
    noise = np.percentile(gaps[::4, ::4, 0], _NOISE_PERCENTILE)
    return bool((gaps - slack[..., None]).max() > np.clip(_TIMES_THE_NOISE * noise, _LEAST_MARK, _PLAIN_MARK))
