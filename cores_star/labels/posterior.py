"""What a rule makes of every label. The same record is trained on, saved, audited and reported."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

UNLABELLED = -1
LIKELIER_THAN_NOT = 0.5


@dataclass(frozen=True, kw_only=True)
class LabelPosterior:
    """A rule's belief in each label: a probability under the adaptive rule, and only a score under the paper's.

    One entry per image. An unlabelled image has score 0, and is neither clean nor flagged.
    """

    labels: np.ndarray
    """The given ones."""
    clean: np.ndarray
    scores: np.ndarray
    """Higher is more suspect."""
    alternatives: np.ndarray | None = None
    """[images, a few]: the likeliest classes other than the label, best first."""
    probabilities: np.ndarray | None = None
    """That each alternative is the true class. Where a rule gives them, a score is that of the label being wrong."""
    evidence: float | None = None
    """How well the classes could be told apart: 0 for no better than by guessing, 1 for perfectly."""
    ambiguity: float | None = None
    """How far the mistakes follow the picture: 0 for not at all, 1 for as far as people's do."""
    noise_rate_range: np.ndarray | None = None
    """The least and the most that the share of wrong labels is likely to be."""
    folds: np.ndarray | None = None
    """The fold in which each image was judged. Near copies share one, and so do the user's groups."""

    @classmethod
    def from_scores(cls, labels: np.ndarray, scores: np.ndarray, threshold: float, **more: Any) -> Self:
        labelled = labels != UNLABELLED
        return cls(labels=labels, clean=(scores <= threshold) & labelled, scores=scores * labelled, **more)

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != UNLABELLED

    @property
    def flagged(self) -> np.ndarray:
        return self.labelled & ~self.clean

    @property
    def best_alternative(self) -> np.ndarray:
        if self.alternatives is None:
            raise ValueError("This posterior names no alternatives.")
        return self.alternatives[:, 0]

    @property
    def suggested(self) -> np.ndarray:
        return np.where(self.clean, self.labels, self.best_alternative)

    @property
    def ranking(self) -> np.ndarray:
        """Rows from the most suspect to the least."""
        return np.lexsort((~self.labelled, ~self.flagged, -self.scores))

    @property
    def estimated_noise_rate(self) -> float | None:
        return None if self.probabilities is None else float(self.scores[self.labelled].mean())

    def soft_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Some classes for each image, the label first, and their probabilities. These may sum to less than 1."""
        given = self.labels.clip(min=0)[:, None]
        if self.alternatives is None or self.probabilities is None:
            return given, np.zeros(given.shape, np.float32)
        right = (1 - self.scores) * self.labelled
        return np.hstack([given, self.alternatives]), np.hstack([right[:, None], self.probabilities])

    def rescored(self, scores: np.ndarray) -> Self:
        """With other probabilities of the labels being wrong. The alternatives keep their proportions."""
        scores = (scores * self.labelled).astype(np.float32)
        factors = np.divide(scores, self.scores, out=np.ones_like(scores), where=self.scores > 0)
        probabilities = None if self.probabilities is None else self.probabilities * factors[:, None]
        clean = (scores <= LIKELIER_THAN_NOT) & self.labelled
        return replace(self, scores=scores, clean=clean, probabilities=probabilities)

    def recalibrated(self, slope: float, offset: float) -> Self:
        """The log odds of a wrong label become `slope * log odds + offset`."""
        wrong, right = (part.astype(float) ** slope for part in (self.scores, 1 - self.scores))
        return self.rescored(wrong / (wrong + right * np.exp(-offset)))

    def trusting(self, trusted: np.ndarray) -> Self:
        """No label that a person has vouched for is flagged. Under every rule, a score of 0 is one to keep."""
        scores = np.where(trusted, self.scores.clip(max=0), self.scores)
        probabilities = None if self.probabilities is None else self.probabilities * ~trusted[:, None]
        limits = self.noise_rate_range
        if limits is not None and trusted.any():
            limits = limits * np.float32(scores.sum() / max(self.scores.sum(), 1e-12))
        clean = self.clean | trusted
        return replace(self, clean=clean, scores=scores, probabilities=probabilities, noise_rate_range=limits)

    def arrays(self) -> dict[str, np.ndarray]:
        """The fields that it has, as files hold them."""
        values = {field.name: getattr(self, field.name) for field in fields(LabelPosterior)}
        return {name: np.asarray(value) for name, value in values.items() if value is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], **more: Any) -> Self:
        values: dict[str, Any] = {
            field.name: arrays[field.name] for field in fields(LabelPosterior) if field.name in arrays
        }
        return cls(**{name: value if value.ndim else value.item() for name, value in values.items()}, **more)
