"""A few labels, drawn across the ranking for a person to check, and what the answers say of all the others.

    P(wrong) = sigmoid(slope * log odds of the score + offset)

The prior is that the scores are right, within the rule's own range; its heavy tails let the answers overrule that.
The report's review_spot_check.js does the same sums while a person answers.
"""

from dataclasses import dataclass

import numpy as np

from cores_star.labels.posterior import LabelPosterior

_SIZE = 100
_BIN = 0.25  # of log odds
_EVEN_SHARE = 1 / 3  # of the draws
_SLOPE_DEVIATION, _OFFSET_DEVIATIONS = 0.35, (0.25, 1.5)
_REACH, _STEPS = 5, 41  # the grid, in deviations
_DEGREES_OF_FREEDOM = 3
TAIL, DEVIATIONS = 0.025, 1.96


def draw(posterior: LabelPosterior, reviewed: np.ndarray, seed: int) -> np.ndarray:
    """Rows from all of the ranking, and most from where an answer is in doubt. Their order gives no hint."""
    rows = posterior.ranking[(posterior.labelled & ~reviewed)[posterior.ranking]]
    if posterior.probabilities is None or not len(rows):
        return rows[:0]
    scores, random = posterior.scores[rows].astype(float), np.random.default_rng(seed)
    doubt = scores * (1 - scores) + 1e-9
    reach = ((1 - _EVEN_SHARE) * doubt / doubt.mean() + _EVEN_SHARE).cumsum()
    chosen = np.unique(reach.searchsorted((np.arange(_SIZE) + random.random()) / _SIZE * reach[-1]))
    return random.permutation(rows[chosen])


def binned_log_odds(scores: np.ndarray) -> np.ndarray:
    held = scores.astype(float).clip(1e-6, 1 - 1e-6)
    return (np.log(held / (1 - held)) / _BIN).round() * _BIN


@dataclass(frozen=True, kw_only=True)
class Grid:
    """The recalibrations that are weighed, an entry each."""

    slopes: np.ndarray
    offsets: np.ndarray
    log_priors: np.ndarray

    def probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        """[recalibrations, images]."""
        return 1 / (1 + np.exp(-(self.slopes[:, None] * log_odds + self.offsets[:, None]).clip(-30, 30)))


def grid_for(posterior: LabelPosterior) -> Grid:
    scores = posterior.scores[posterior.labelled].astype(float)
    width = 1.0 if posterior.noise_rate_range is None else float(np.ptp(posterior.noise_rate_range))
    # An offset moves the share by about itself times the mean of p (1 - p).
    deviation = np.clip(width / 3 / max((scores * (1 - scores)).mean(), 1e-9), *_OFFSET_DEVIATIONS)
    steps = np.linspace(-_REACH, _REACH, _STEPS)
    slopes, offsets = (axis.ravel() for axis in np.meshgrid(steps[::4], steps))
    log_priors = -(_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(np.stack([slopes, offsets]) ** 2 / _DEGREES_OF_FREEDOM)
    return Grid(slopes=np.exp(_SLOPE_DEVIATION * slopes), offsets=deviation * offsets, log_priors=log_priors.sum(0))


@dataclass(frozen=True, kw_only=True)
class Recalibration:
    slope: float
    offset: float
    remaining: float
    """How many wrong labels are expected among those not reviewed."""
    remaining_range: tuple[float, float]


def recalibrate(
    posterior: LabelPosterior, answered: np.ndarray, wrong: np.ndarray, reviewed: np.ndarray
) -> Recalibration:
    """`posterior` is on the labels before the review. `wrong` is read where `answered`."""
    grid, log_odds = grid_for(posterior), binned_log_odds(posterior.scores)
    said = grid.probabilities(log_odds[answered])
    log_weights = grid.log_priors + np.log(np.where(wrong[answered], said, 1 - said)).sum(1)
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()

    values, counts = np.unique(log_odds[posterior.labelled & ~reviewed], return_counts=True)
    others = grid.probabilities(values)
    expected, chance = others @ counts, DEVIATIONS * np.sqrt(weights @ (others * (1 - others)) @ counts)
    mean, order = float(weights @ expected), expected.argsort(stable=True)
    low, high = expected[order][weights[order].cumsum().searchsorted([TAIL, 1 - TAIL])]
    limits = max(mean - float(np.hypot(mean - low, chance)), 0.0), mean + float(np.hypot(high - mean, chance))
    slope, offset = float(weights @ grid.slopes), float(weights @ grid.offsets)
    return Recalibration(slope=slope, offset=offset, remaining=mean, remaining_range=limits)
