"""A finished run's findings, as the report and the other outputs read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cores_star.data.dataset import TrainingData
from cores_star.settings.config import Config


@dataclass(frozen=True, kw_only=True)
class Outcome:
    config: Config
    data: TrainingData
    clean: np.ndarray
    scores: np.ndarray
    suggested: np.ndarray
    history: list[dict[str, Any]]
    score_meaning: str
    sieved: bool

    @cached_property
    def labelled(self) -> np.ndarray:
        return self.data.labelled

    @cached_property
    def flagged(self) -> np.ndarray:
        return self.labelled & ~self.clean

    @cached_property
    def ranking(self) -> np.ndarray:
        """Rows from the most suspect to the least."""
        return np.lexsort((~self.labelled, ~self.flagged, -self.scores))
