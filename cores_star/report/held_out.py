"""How the model does on the held-out images that are no leaks."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np

from cores_star.labels.posterior import LabelPosterior
from cores_star.labels.rates import Rate, rate_of


@dataclass(frozen=True, kw_only=True)
class HeldOutScore:
    """An entry for each held-out image."""

    posterior: LabelPosterior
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
        return self.rate(self.predicted == self.posterior.labels) if self.reviewed.any() else None

    @cached_property
    def recalls(self) -> dict[int, Rate]:
        """By class, on the labels as reviewed."""
        labels, hits = self.posterior.labels, self.predicted == self.posterior.labels
        return {label: rate for label in np.unique(labels).tolist() if (rate := self.rate(hits, labels == label))}

    @property
    def balanced_accuracy(self) -> float:
        return fmean(rate.value for rate in self.recalls.values())
