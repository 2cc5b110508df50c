"""A finished run's findings, as the report and the other outputs read them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cores_star.data.dataset import TrainingData
from cores_star.settings.config import Config

_POOR_EVIDENCE = 0.6


@dataclass(frozen=True, kw_only=True)
class Outcome:
    config: Config
    data: TrainingData
    clean: np.ndarray
    scores: np.ndarray
    alternatives: np.ndarray
    """Each image's likeliest class other than its label."""
    history: list[dict[str, Any]]
    score_meaning: str
    sieved: bool
    evidence: float | None = None

    @cached_property
    def suggested(self) -> np.ndarray:
        return np.where(self.clean, self.data.labels, self.alternatives)

    @property
    def class_accuracy(self) -> dict[str, float]:
        return self.history[-1].get("class_accuracy", {})

    @property
    def cautions(self) -> list[str]:
        if self.evidence is None or self.evidence >= _POOR_EVIDENCE:
            return []
        remedy = "Try --preset pretrained-large" if self.config.model.frozen else "Try --preset pretrained"
        return [
            f"The evidence is poor: the model can hardly tell these classes apart ({self.evidence:.2f}, where 0 is "
            "guessing and 1 is perfect). Many wrong labels may be missed, and a flag may be just a hard image. "
            f"{remedy}, another --model.name, or more images."
        ]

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
