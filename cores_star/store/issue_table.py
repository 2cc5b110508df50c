"""The table of a posterior, as label_issues.csv and its kin hold it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from cores_star.labels.posterior import LabelPosterior
from cores_star.store.cells import write_csv

_HEADER = ("id", "given_label", "suggested_label", "score", "flagged", "alternative_label", "review", "folder")


def write_issues(
    path: Path,
    posterior: LabelPosterior,
    ids: Sequence[str],
    class_names: list[str],
    trusted: np.ndarray,
    folder: Path | None,
    rows: Iterable[int] | None = None,
) -> None:
    """Without `rows`, all from the most suspect."""
    flagged, suggested, alternatives = posterior.flagged, posterior.suggested, posterior.best_alternative
    names = [*class_names, ""]  # the unlabelled -1 reads the last entry
    home = folder.absolute().as_posix() if folder else ""
    cells = (
        (
            ids[row],
            names[posterior.labels[row]],
            names[suggested[row]],
            np.format_float_positional(posterior.scores[row], precision=7, fractional=False, trim="0"),
            "true" if flagged[row] else "false",
            names[alternatives[row]],
            "confirmed" if trusted[row] else "",
            home,
        )
        for row in (posterior.ranking if rows is None else rows)
    )
    write_csv(path, _HEADER, cells)
