"""How the model does on the held-out images that are no leaks."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from cores_star.common.rates import Rate, rate_of
from cores_star.common.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class HeldOutScore:
    """An entry for each held-out image."""

    verdict: Verdict
    """On their labels. It changes no figure: a model must not correct its own test."""
    first_labels: np.ndarray
    """Before any review."""
    reviewed: np.ndarray
    predicted: np.ndarray
    decided: np.ndarray | None
    """By the operating point."""
    leaked: np.ndarray
    groups: np.ndarray

    def rate(self, hits: np.ndarray, among: np.ndarray | bool = True) -> Rate | None:
        counted = among & ~self.leaked
        return rate_of(hits[counted], self.groups[counted])

    @cached_property
    def accuracy(self) -> Rate | None:
        return self.rate(self.predicted == self.first_labels)

    @cached_property
    def reviewed_accuracy(self) -> Rate | None:
        return self.rate(self.predicted == self.verdict.labels) if self.reviewed.any() else None

    @cached_property
    def recalls(self) -> dict[int, Rate]:
        """By class, on the labels as reviewed."""
        labels, hits = self.verdict.labels, self.predicted == self.verdict.labels
        return {label: rate for label in np.unique(labels).tolist() if (rate := self.rate(hits, labels == label))}

    @property
    def balanced_accuracy(self) -> float:
        return fmean(rate.value for rate in self.recalls.values())
