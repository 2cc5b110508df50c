"""Small pictures of the most suspect images, within a fixed share of the page's size."""

import base64
import io
from contextlib import suppress

import numpy as np
from PIL import Image

from cores_star.common.threads import in_parallel
from cores_star.data.listing import locate
from cores_star.data.reading.decoding import thumbnail
from cores_star.report.outcome import Outcome

_SIDE = 128
_MOST = 6000
_UNFLAGGED = 200
_SHARED_BETWEEN_CLASSES = 1000


def thumbnails(outcome: Outcome, budget: int) -> dict[int, str]:
    """Base64 WebP by row, `budget` characters at most."""
    pictures = {}
    rows = _by_priority(outcome)
    for row, picture in zip(
        rows, in_parallel(lambda row: _encoded(outcome, row), rows, outcome.config.threads), strict=True
    ):
        budget -= len(picture) + 12
        if budget < 0:
            break
        pictures[row] = picture
    return pictures


def _by_priority(outcome: Outcome) -> list[int]:
    """The top of the ranking, the top of each class, so that no filter comes up blank, then the rest in order."""
    ranking = outcome.ranking
    labels = outcome.data.labels[ranking]
    per_class = max(_SHARED_BETWEEN_CLASSES // outcome.data.classes, 1)
    class_tops = [ranking[labels == label][:per_class] for label in np.unique(labels)]
    in_turn = [top[place : place + 1] for place in range(per_class) for top in class_tops]
    rows = np.concatenate([ranking[:_UNFLAGGED], *in_turn, ranking[: outcome.flagged.sum() + _UNFLAGGED]])
    return list(dict.fromkeys(rows.tolist()))[:_MOST]


def _encoded(outcome: Outcome, row: int) -> str:
    data = outcome.data
    pixels = np.array(data.images[row]).transpose(1, 2, 0)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if data.folder is not None:
        # The file is sharper than the pixels that were trained on, but those will do if it has gone.
        with suppress(Exception):
            picture = thumbnail(locate(data.folder, str(data.ids[row])), _SIDE, data.pixel_range)
    picture.thumbnail((_SIDE, _SIDE))
    buffer = io.BytesIO()
    picture.save(
        buffer, "WEBP", quality=85 if max(picture.size) <= 32 else 60, lossless=max(picture.size) <= 16, method=2
    )
    return base64.b64encode(buffer.getvalue()).decode()
