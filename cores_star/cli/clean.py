"""`cores-star clean`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

Fault = Literal["spare_copy", "outlier", "blank", "dark", "tiny", "blurred"]


@dataclass(frozen=True, kw_only=True)
class Clean:
    """Write a run's training set, cleaned, as a table or as class folders of links. The originals are not touched."""

    run: Positional[Path]
    """A run's folder."""
    out: Path
    """A new .csv file, or a new folder."""
    review: Path | None = None
    """The corrected table or the decisions from the run's report. They overrule the flags and the audit."""
    flagged: Literal["drop", "relabel", "keep"] = "drop"
    """What becomes of flagged images that nobody reviewed."""
    drop: tuple[Fault, ...] = ("spare_copy", "outlier", "blank")
    """The audit's findings that are left out."""

    def execute(self) -> None:
        from cores_star.commands.cleaning import clean

        clean(self.run, self.out, self.review, self.flagged, self.drop)
