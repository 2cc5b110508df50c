"""The learning rate as a pure function of progress. Milestones are fractions of a stage's length."""

import math

from cores_star.settings.plan import OptimiserPlan


def epochs_in(fraction: float, epochs: int) -> int:
    """Halves round up, unlike with `round`."""
    return int(fraction * epochs + 0.5)


def milestone(fraction: float, epochs: int) -> int:
    """The epoch, counted from 0, that a fraction of the stage names."""
    return min(epochs_in(fraction, epochs), epochs - 1)


def learning_rate_at(progress: float, optimiser: OptimiserPlan) -> float:
    """The rate when `progress` of the stage is done."""
    peak, warmup = optimiser.learning_rate, optimiser.warmup
    if progress < warmup:
        start = peak / 300  # the authors' stage two rises from 0.001 to 0.3
        return start + (peak - start) * progress / warmup
    decayed = (progress - warmup) / (1 - warmup)
    match optimiser.schedule:
        case "step":
            return peak if progress < 0.5 else peak / 10
        case "cosine":
            return peak * (1 + math.cos(math.pi * decayed)) / 2
        case "linear":
            return peak * (1 - decayed)
