"""The cards on which labels are reviewed. Users' text reaches them as JSON, and the script shows it only as text."""

import base64
import json
import posixpath
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from cores_star.data.listing import locate
from cores_star.data.reading.formats import has_image_suffix
from cores_star.report.outcome import Outcome
from cores_star.report.sections.review_pictures import suspect_pictures, typical_pictures
from cores_star.report.templates import fill

_BUDGET = 7_500_000
_LEAST_PICTURE_BUDGET = 2_000_000
_MOST_ROWS, _MOST_REMARKED = 250_000, 20_000


def render(outcome: Outcome) -> str:
    ranking = outcome.verdict.ranking
    remarked = np.isin(ranking, list(outcome.remarks))
    order = ranking[(np.arange(len(ranking)) < _MOST_ROWS) | (remarked & (remarked.cumsum() <= _MOST_REMARKED))]
    # Compressed, so that long paths leave room for pictures.
    base = _base(outcome)
    rows = base64.b64encode(
        zlib.compress(json.dumps(_rows(outcome, order) | {"base": base}, separators=(",", ":")).encode())
    ).decode()
    typical = typical_pictures(outcome)
    spent = len(rows) + sum(len(picture) for pictures in typical.values() for picture in pictures)
    return fill(
        '{% include "sections/review.html" %}',
        own_images=outcome.data.folder is not None,
        base=base,
        shown=len(order),
        whole=len(order) == len(ranking),
        rows=rows,
        pictures={
            "suspect": suspect_pictures(outcome, max(_BUDGET - spent, _LEAST_PICTURE_BUDGET)),
            "typical": typical,
        },
    )


def _rows(outcome: Outcome, order: np.ndarray) -> dict[str, Any]:
    """Columns in ranked order, and mappings by the data's row."""
    data, outliers = outcome.data, outcome.findings.get("outliers")
    folder = data.folder.absolute() if data.folder else None
    return {
        "key": data.fingerprint,
        "classes": data.class_names,
        "rows": order.tolist(),
        "ids": [str(image) for image in data.ids[order]],
        "given": data.labels[order].tolist(),
        "suggested": outcome.verdict.best_alternative[order].tolist(),
        "scores": outcome.verdict.scores[order].astype(float).round(3).tolist(),
        "flagged": outcome.verdict.flagged[order].astype(int).tolist(),
        "remarks": {row: outcome.remarks[row] for row in order.tolist() if row in outcome.remarks},
        "outliers": list(outliers.remarks) if outliers else [],
        "earlier": [(image, made.label, made.kind, made.previous) for image, made in data.decisions.items()],
        "groupColumn": outcome.config.data.group_column,
        "groups": _groups(outcome, order),
        "heldOut": _held_out(outcome),
        "folder": folder.as_posix() if folder else None,
        "folderUrl": folder.as_uri() if folder else None,
        "suffix": _implied_suffix(folder, str(data.ids[0])) if folder else "",
    }


def _base(outcome: Outcome) -> str:
    """The folder that relative paths start from. For a table of absolute paths, the one that holds them all."""
    if outcome.data.folder is None:
        return ""
    held = outcome.data.held_out
    paths = [*map(str, outcome.data.ids), *(held.ids if held and held.folder == outcome.data.folder else ())]
    if not all(path.startswith("/") for path in paths):
        return outcome.data.folder.absolute().as_posix()
    return posixpath.commonpath({posixpath.dirname(path) for path in paths}).rstrip("/")


def _groups(outcome: Outcome, order: np.ndarray) -> dict[str, str]:
    """By id, so that the corrected table has the column too."""
    data, held = outcome.data, outcome.data.held_out
    if data.group_names is None or not outcome.config.data.group_column:
        return {}
    found = dict(zip(data.ids[order].tolist(), data.group_names[order].tolist(), strict=True))
    if held and held.group_names is not None and _held_out(outcome):
        found |= {
            image: name for (image, _, _), name in zip(_held_out(outcome), held.group_names.tolist(), strict=True)
        }
    return found


def _implied_suffix(folder: Path, image: str) -> str:
    """What ids without an extension need, to name their files."""
    return "" if has_image_suffix(image) else locate(folder, image).suffix.removeprefix(Path(image).suffix)


def _held_out(outcome: Outcome) -> list[tuple[str, int, str]]:
    """Those that came with --data.root belong in the corrected table: id, label and part."""
    held = outcome.data.held_out
    if not held or not held.folder or outcome.config.data.test or len(outcome.data) > _MOST_ROWS:
        return []
    ids = (
        held.ids if held.folder == outcome.data.folder else [(held.folder / i).absolute().as_posix() for i in held.ids]
    )
    part = "test" if held.name == "test" else "train"
    return [(image, label, part) for image, label in zip(ids, held.labels.tolist(), strict=True)]
