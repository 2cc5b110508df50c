"""What the review's script knows of the images. Held-out rows follow the training rows."""

from pathlib import Path
from typing import Any

import numpy as np

from cores_star.data.dataset import HeldOut, Reviewable
from cores_star.data.listing import locate
from cores_star.data.reading.formats import has_image_suffix
from cores_star.labels import spot_check
from cores_star.labels.posterior import LabelPosterior
from cores_star.report.outcome import Outcome

Columns = dict[str, list[Any]]


def page_rows(outcome: Outcome, order: np.ndarray, most_held_out: int) -> dict[str, Any]:
    """Columns in ranked order, and mappings by row."""
    data, held, score = outcome.data, outcome.data.held_out, outcome.held_out
    folder, outliers = data.folder.absolute() if data.folder else None, outcome.findings.get("outliers")
    columns = _columns(data, outcome.posterior, order, 0, data.folder)
    earlier, held_out = _earlier(data, "train", data.folder), None
    if held and score:
        rows = score.posterior.ranking[:most_held_out]
        others = _columns(held, score.posterior, rows, len(data), data.folder)
        columns = {name: values + others[name] for name, values in columns.items()}
        earlier += _earlier(held, "test", data.folder) if held.name == "test" else []
        held_out = {
            "part": _part(held, len(rows)),
            "inTable": held.folder is not None and not outcome.config.data.test,
            "predicted": score.predicted.tolist(),
            "leaked": score.leaked.astype(int).tolist(),
            "before": score.accuracy.value if score.accuracy else None,
        }
    return columns | {
        "key": data.fingerprint + (held.fingerprint if held else ""),
        "expectedWrong": outcome.expected_wrong,
        "classes": data.class_names,
        "trainingRows": len(data),
        "heldOut": held_out,
        "remarks": {row: outcome.remarks[row] for row in order.tolist() if row in outcome.remarks},
        "outliers": list(outliers.remarks) if outliers else [],
        "votes": _votes(outcome, order),
        "earlier": earlier,
        "labelNext": outcome.label_next.tolist(),
        "spotCheck": _spot_check(outcome),
        "groupColumn": outcome.config.data.group_column,
        "folder": folder.as_posix() if folder else None,
        "folderUrl": folder.as_uri() if folder else None,
        "suffix": _implied_suffix(folder, str(data.ids[0])) if folder else "",
    }


def _columns(
    part: Reviewable, posterior: LabelPosterior, rows: np.ndarray, first_row: int, home: Path | None
) -> Columns:
    names = part.names
    return {
        "rows": (first_row + rows).tolist(),
        "ids": [_from(home, part, names[row]) for row in rows.tolist()],
        "given": part.labels[rows].tolist(),
        "suggested": posterior.best_alternative[rows].tolist(),
        "scores": posterior.scores[rows].astype(float).round(3).tolist(),
        "logOdds": spot_check.binned_log_odds(posterior.scores[rows]).tolist(),
        "flagged": posterior.flagged[rows].astype(int).tolist(),
        "trusted": part.trusted[rows].astype(int).tolist(),
        "groups": [""] * len(rows) if part.group_names is None else part.group_names[rows].tolist(),
    }


def _from(home: Path | None, part: Reviewable, image: str) -> str:
    return image if part.folder in (home, None) else (Path(part.folder or "") / image).absolute().as_posix()


def _earlier(images: Reviewable, part: str, home: Path | None) -> list[dict[str, Any]]:
    return [vars(made) | {"id": _from(home, images, image), "part": part} for image, made in images.decisions.items()]


def _part(held: HeldOut, listed: int) -> str:
    """For the column split. A holdout can only be kept if all of it is listed."""
    return "test" if held.name == "test" else "holdout" if listed == len(held.labels) else "train"


def _votes(outcome: Outcome, order: np.ndarray) -> dict[int, list[int]]:
    """The labels of the listed images whose annotators disagree."""
    votes, found = outcome.data.votes, dict[int, list[int]]()
    if votes:
        disputed = np.intersect1d(votes.rows[votes.labels != outcome.data.labels[votes.rows]], order)
        shown = np.isin(votes.rows, disputed)
        for row, label in zip(votes.rows[shown].tolist(), votes.labels[shown].tolist(), strict=True):
            found.setdefault(row, []).append(label)
    return found


def _spot_check(outcome: Outcome) -> dict[str, Any] | None:
    if not len(outcome.spot_check):
        return None
    posterior = outcome.posterior
    log_odds = spot_check.binned_log_odds(posterior.scores[posterior.labelled & ~outcome.data.trusted])
    values, counts = np.unique(log_odds, return_counts=True)
    return {name: values.round(5).tolist() for name, values in vars(spot_check.grid_for(posterior)).items()} | {
        "rows": outcome.spot_check.tolist(),
        "counts": list(zip(values.tolist(), counts.tolist(), strict=True)),
        "labels": int(posterior.labelled.sum()),
        "tail": spot_check.TAIL,
        "deviations": spot_check.DEVIATIONS,
    }


def _implied_suffix(folder: Path, image: str) -> str:
    """What ids without an extension need, to name their files."""
    return "" if has_image_suffix(image) else locate(folder, image).suffix.removeprefix(Path(image).suffix)
