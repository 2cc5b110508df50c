"""A share of some images, with an interval."""

from dataclasses import dataclass

import numpy as np

_Z = 1.96


@dataclass(frozen=True)
class Rate:
    value: float
    low: float
    high: float
    images: int

    def __str__(self) -> str:
        return f"{self.value:.1%} ({self.interval})"

    @property
    def interval(self) -> str:
        return f"{self.low:.1%} to {self.high:.1%}"


def rate_of(hits: np.ndarray, groups: np.ndarray) -> Rate | None:
    """With Wilson's 95% interval. Images of one group count for as few as their agreement implies."""
    if not len(hits):
        return None
    share, numbers = float(hits.mean()), np.unique(groups, return_inverse=True)[1]
    count = float(numbers.max() + 1)
    if count > 1 and (spread := np.square(np.bincount(numbers, hits - share)).sum() * count / (count - 1)):
        count = float(np.clip(share * (1 - share) * len(hits) ** 2 / spread, count, len(hits)))
    middle = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    margin = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5 / (1 + _Z**2 / count)
    return Rate(share, max(middle - margin, 0.0), min(middle + margin, 1.0), len(hits))
