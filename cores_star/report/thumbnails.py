"""Pictures for the page, as base64 WebP."""

import base64
import io
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from PIL import Image

from cores_star.common.console import progress
from cores_star.common.threads import in_parallel
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.listing import locate
from cores_star.data.reading.decoding import shown
from cores_star.report.outcome import Outcome


def thumbnails(outcome: Outcome, rows: Iterable[int], side: int) -> dict[int, str]:
    """By row. Held-out rows follow the training rows."""
    ordered = sorted(set(rows))  # shards are quickest to read in order
    made = in_parallel(lambda row: _encoded(outcome.data, row, side), ordered, outcome.config.threads)
    return dict(zip(ordered, progress(made, "Making thumbnails", len(ordered), "image"), strict=True))


def part_of(data: TrainingData, row: int) -> tuple[TrainingData | HeldOut, int]:
    return (data.held_out, row - len(data)) if data.held_out and row >= len(data) else (data, row)


def _encoded(data: TrainingData, row: int, side: int) -> str:
    part, row = part_of(data, row)
    pixels = np.array(part.images[row]).transpose(1, 2, 0)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if part.folder is not None:
        # The file is sharper than the pixels that were trained on, but those will do if it has gone.
        with suppress(Exception):
            picture = shown(locate(part.folder, str(part.ids[row])), data.reading, side)
    picture.thumbnail((side, side))
    buffer = io.BytesIO()
    picture.save(
        buffer, "WEBP", quality=85 if max(picture.size) <= 32 else 55, lossless=max(picture.size) <= 16, method=2
    )
    return base64.b64encode(buffer.getvalue()).decode()
