"""Imitation factory photos: grey fabric, small defects in rare classes, and three exposures of each piece."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SIDE, _EXPOSURES = 224, (0.7, 1.0, 1.25)
_SHARES = {"sound": 0.7, "hole": 0.1, "scratch": 0.08, "stain": 0.07, "speckles": 0.05}
_PIECES, _TRAINING_SHARE = 950, 7 / 19

Parts = dict[str, list[tuple[Path, str]]]


def _mask(kind: str, random: np.random.Generator) -> np.ndarray:
    """How much of the light the defect takes at each pixel."""
    mask = Image.new("L", (_SIDE, _SIDE))
    draw, centre = ImageDraw.Draw(mask), random.uniform(30, _SIDE - 30, 2)
    if kind == "scratch":
        draw.line((centre + random.normal(0, 9, (4, 2)).cumsum(0)).ravel().tolist(), fill=170, width=2)
    spots = {"hole": (1, 4.0, 210), "stain": (1, 13.0, 110), "speckles": (7, 1.3, 190)}
    count, radius, strength = spots.get(kind, (0, 0, 0))
    for place in centre + random.normal(0, 8, (count, 2)):
        radii = radius * random.uniform(0.7, 1.3, 2)
        draw.ellipse([*(place - radii), *(place + radii)], fill=strength)
    return np.asarray(mask.filter(ImageFilter.GaussianBlur(4 if kind == "stain" else 0.7))) / 255


def write_defects(photos: list[Path], out: Path) -> Parts:
    """Each piece is the middle of one of `photos`. A test piece has one exposure."""
    random, parts = np.random.default_rng(0), Parts(train=[], test=[])
    photos = photos[:_PIECES]
    for number, photo in enumerate(photos):
        whole, kind = Image.open(photo).convert("L"), str(random.choice(list(_SHARES), p=list(_SHARES.values())))
        x, y, reach = whole.width / 2, whole.height / 2, min(whole.size) / 8
        piece = np.asarray(whole.resize((_SIDE, _SIDE), box=(x - reach, y - reach, x + reach, y + reach)), float)
        piece = (130 + (piece - piece.mean()) / 2) * (1 - _mask(kind, random))
        part = "train" if number < round(_TRAINING_SHARE * len(photos)) else "test"
        for light in _EXPOSURES if part == "train" else random.choice(_EXPOSURES, 1):
            shot = np.roll(piece, random.integers(-2, 3, 2).tolist(), (0, 1)) * light + random.normal(0, 2, piece.shape)
            path = out / f"{number:04}-{light}.png"
            Image.fromarray(shot.clip(0, 255).astype(np.uint8)).save(path)
            parts[part].append((path, kind))
    return parts
