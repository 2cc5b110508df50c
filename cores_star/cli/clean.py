"""`cores-star clean`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

Fault = Literal["spare_copy", "outlier", "blank", "dark", "tiny", "blurred"]


@dataclass(frozen=True, kw_only=True)
class Whereabouts:
    """For images that have moved, and tables that were saved again."""

    images: Path | None = None
    """The folder that holds the images now."""
    encoding: str | None = None
    """The tables' text encoding, such as cp1251. None: detected."""


@dataclass(frozen=True, kw_only=True)
class Clean:
    """Write a run's images, cleaned, as a table or as class folders of links. The originals are not touched."""

    run: Positional[Path]
    """A run's folder."""
    out: Path
    """A new .csv file, or a new folder."""
    review: Path | None = None
    """The corrected table or the decisions from the run's report. They overrule the flags and the audit."""
    flagged: Literal["drop", "relabel", "keep"] = "drop"
    """What becomes of flagged images that nobody reviewed."""
    drop: tuple[Fault, ...] = ("outlier", "blank")
    """The audit's findings that are left out."""
    data: Whereabouts = field(default_factory=Whereabouts)

    def execute(self) -> None:
        from cores_star.commands.cleaning import Choices, clean

        choices = Choices(review=self.review, flagged=self.flagged, faults=self.drop, **vars(self.data))
        clean(self.run, self.out, choices)
