"""The cards on which labels are reviewed. Users' text reaches them as JSON, and the script shows it only as text."""

import base64
import json
import zlib
from typing import Any

import numpy as np

from cores_star.report.outcome import Outcome
from cores_star.report.templates import fill
from cores_star.report.thumbnails import thumbnails

_BUDGET = 8_500_000
_LEAST_THUMBNAIL_BUDGET = 2_000_000


def render(outcome: Outcome) -> str:
    # Compressed, so that long paths leave room for pictures.
    rows = base64.b64encode(zlib.compress(json.dumps(_rows(outcome), separators=(",", ":")).encode())).decode()
    pictures = thumbnails(outcome, max(_BUDGET - len(rows), _LEAST_THUMBNAIL_BUDGET))
    place = np.argsort(outcome.ranking)
    return fill(
        '{% include "sections/review.html" %}',
        own_images=outcome.data.folder is not None,
        rows=rows,
        thumbnails={int(place[row]): picture for row, picture in pictures.items()},
    )


def _rows(outcome: Outcome) -> dict[str, Any]:
    """Columns in ranked order."""
    data, order = outcome.data, outcome.ranking
    ids = [str(image) for image in data.ids[order]]
    held_out = []
    if data.held_out and data.held_out.name == "validation":  # they belong in the corrected table too
        held_out = list(zip(data.held_out.ids, data.held_out.labels.tolist(), strict=True))
    folder = data.folder
    return {
        "key": data.fingerprint,
        "classes": data.class_names,
        "ids": ids,
        "given": data.labels[order].tolist(),
        "suggested": outcome.alternatives[order].tolist(),
        "scores": outcome.scores[order].astype(float).round(3).tolist(),
        "flagged": outcome.flagged[order].astype(int).tolist(),
        "heldOut": held_out,
        "folder": folder.as_posix() if folder else None,
    }
