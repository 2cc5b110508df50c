"""Writes `report.html`: a header of figures, then the sections."""

from pathlib import Path
from typing import Any

from cores_star.common.files import write_bytes
from cores_star.report.outcome import Outcome
from cores_star.report.sections import annotators, audit, changes, decisions, patterns, review, training
from cores_star.report.templates import fill

SECTIONS = {
    "changes": changes.render,
    "review": review.render,
    "decisions": decisions.render,
    "annotators": annotators.render,
    "audit": audit.render,
    "patterns": patterns.render,
    "training": training.render,
}


def write_report(path: Path, outcome: Outcome, metrics: dict[str, Any]) -> None:
    page = fill(
        '{% include "report.html" %}',
        name=path.absolute().parent.name,
        outcome=outcome,
        config=outcome.config,
        metrics=metrics,
        sections=[render(outcome) for render in SECTIONS.values()],
    )
    write_bytes(path, page.encode(errors="replace"))
