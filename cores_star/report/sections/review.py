"""The cards on which labels are reviewed. Users' text reaches them as JSON, and the script shows it only as text."""

import base64
import json
import posixpath
import zlib

import numpy as np

from cores_star.report.outcome import Outcome
from cores_star.report.sections.review_pictures import suspect_pictures, typical_pictures
from cores_star.report.sections.review_rows import page_rows
from cores_star.report.templates import fill

_BUDGET = 7_500_000
_LEAST_PICTURE_BUDGET = 2_000_000
_MOST_ROWS, _MOST_REMARKED = 250_000, 20_000


def render(outcome: Outcome) -> str:
    ranking = outcome.posterior.ranking
    remarked = np.isin(ranking, list(outcome.remarks))
    listed = (np.arange(len(ranking)) < _MOST_ROWS) | (remarked & (remarked.cumsum() <= _MOST_REMARKED))
    order = ranking[listed | np.isin(ranking, [*outcome.spot_check, *outcome.label_next])]
    base = _base(outcome)
    # Compressed, so that long paths leave room for pictures.
    content = json.dumps(page_rows(outcome, order, _MOST_ROWS) | {"base": base}, separators=(",", ":"))
    rows = base64.b64encode(zlib.compress(content.encode())).decode()
    typical = typical_pictures(outcome)
    spent = len(rows) + sum(len(picture) for pictures in typical.values() for picture in pictures)
    held = len(outcome.held_out.predicted) if outcome.held_out else 0
    return fill(
        '{% include "sections/review.html" %}',
        outcome=outcome,
        own_images=outcome.data.folder is not None,
        base=base,
        shown=len(order),
        complete=len(order) == len(ranking),
        # A table with a row for each image would lose the votes.
        whole=len(order) == len(ranking) and held <= _MOST_ROWS and not outcome.data.votes,
        rows=rows,
        pictures={
            "suspect": suspect_pictures(outcome, max(_BUDGET - spent, _LEAST_PICTURE_BUDGET)),
            "typical": typical,
        },
    )


def _base(outcome: Outcome) -> str:
    """The folder that relative paths start from. For a table of absolute paths, the one that holds them all."""
    if outcome.data.folder is None:
        return ""
    held = outcome.data.held_out
    paths = [*map(str, outcome.data.ids), *(held.ids if held and held.folder == outcome.data.folder else ())]
    if not all(path.startswith("/") for path in paths):
        return outcome.data.folder.absolute().as_posix()
    return posixpath.commonpath({posixpath.dirname(path) for path in paths}).rstrip("/")
