"""Blank, dark, tiny and blurred pictures. Each gets the first of those names that fits."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.auditing.inputs import AuditInputs
from cores_star.auditing.pixels import square
from cores_star.common.console import progress
from cores_star.data.dataset import TrainingData
from cores_star.report.finding import Finding

_SIDE, _PART = 96, 256
_MOST_BLANK_RANGE = 6  # of 255
# Each is a limit, and a share of the set's median that must be undercut too: scans may be dark or soft by nature.
_DARK, _TINY, _BLURRED = (50, 0.35), (128, 0.25), (0.3, 0.6)


def check(inputs: AuditInputs, earlier: dict[str, Finding]) -> Finding:
    data = inputs.data
    spread, highlights, sharpness = _measures(data)
    nowhere = np.zeros(len(data), bool)
    faults = {
        "blank": spread <= _MOST_BLANK_RANGE,
        "dark": _below(highlights, *_DARK),
        "tiny": nowhere if data.sizes is None else _below(data.sizes.max(1), *_TINY),
        "blurred": _below(sharpness, *_BLURRED) if min(data.images.shape[-2:]) >= _SIDE else nowhere,
    }
    remarks: dict[int, str] = {}
    named = nowhere.copy()
    for name, found in faults.items():
        faults[name] = found & ~named
        named |= found
        remarks |= dict.fromkeys(faults[name].nonzero()[0].tolist(), name)
    return Finding(
        title="Poor pictures",
        summary=", ".join(f"{int(found.sum()):,} {name}" for name, found in faults.items()),
        advice="Drop them, unless the model will meet such pictures in use.",
        columns=faults,
        remarks=remarks,
        examples=[(name.capitalize(), found.nonzero()[0].tolist()) for name, found in faults.items() if found.any()],
        metrics={name: int(found.sum()) for name, found in faults.items()},
    )


def _below(values: np.ndarray, limit: float, share: float) -> np.ndarray:
    return values < min(limit, share * float(np.median(values)))


def _measures(data: TrainingData) -> np.ndarray:
    parts, starts, side = [], range(0, len(data), _PART), min(*data.images.shape[-2:], _SIDE)
    for start in progress(starts, "Looking at the pictures", len(starts), "part"):
        images = data.images[start : start + _PART]
        as_they_are = side < _SIDE and data.folder is None  # only files are ever padded
        pictures = (torch.tensor(images) if as_they_are else torch.stack([square(one, side) for one in images])).float()
        spread = (pictures.amax((2, 3)) - pictures.amin((2, 3))).amax(1)
        brightest = pictures.amax(1).flatten(1)
        highlights = brightest.topk(1 + brightest.shape[1] // 100, sorted=False).values.amin(1)
        grey = pictures.mean(1, keepdim=True)
        # Fine detail against coarse detail, which leaves contrast out of it.
        sharpness = _detail(grey) / _detail(F.avg_pool2d(grey, 3)).clamp(min=1e-3) if side == _SIDE else spread
        parts.append(torch.stack([spread, highlights, sharpness]).numpy())
    return np.concatenate(parts, 1)


def _detail(grey: Tensor) -> Tensor:
    return (grey[..., 1:-1, 1:-1] - F.avg_pool2d(grey, 3, 1)).square().mean((1, 2, 3)).sqrt()
