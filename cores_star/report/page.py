"""Writes `report.html`. Users' text reaches the page only as JSON, and the script shows it only as text."""

import base64
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from cores_star.files import write_bytes
from cores_star.report.charts import charts
from cores_star.report.outcome import Outcome
from cores_star.report.thumbnails import thumbnails

_PAGE_BUDGET = 9_000_000
_LEAST_THUMBNAIL_BUDGET = 2_000_000
_TEMPLATES = Environment(loader=PackageLoader("cores_star.report", ""), autoescape=True, undefined=StrictUndefined)


def write_report(path: Path, outcome: Outcome, metrics: dict[str, Any]) -> None:
    # Compressed, so that long paths leave room for pictures.
    rows = base64.b64encode(zlib.compress(json.dumps(_rows(outcome), separators=(",", ":")).encode())).decode()
    plots = charts(outcome)
    budget = max(_PAGE_BUDGET - len(rows) - sum(map(len, plots.values())), _LEAST_THUMBNAIL_BUDGET)
    place = np.argsort(outcome.ranking)
    page = _TEMPLATES.get_template("report.html").render(
        name=path.absolute().parent.name,
        config=outcome.config,
        metrics=metrics,
        images=len(outcome.data),
        classes=outcome.data.classes,
        flagged=int(outcome.flagged.sum()),
        own_images=outcome.data.folder is not None,
        plots=plots,
        rows=rows,
        thumbnails={int(place[row]): picture for row, picture in thumbnails(outcome, budget).items()},
    )
    write_bytes(path, page.encode(errors="replace"))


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
        "suggested": outcome.suggested[order].tolist(),
        "scores": outcome.scores[order].astype(float).round(3).tolist(),
        "flagged": outcome.flagged[order].astype(int).tolist(),
        "heldOut": held_out,
        "folder": folder.as_posix() if folder else None,
    }
