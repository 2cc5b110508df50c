"""Beta and the learning rate as pure functions of progress. Milestones are fractions of a stage's length."""

import math

from cores_star.settings.config import OptimiserConfig, SieveConfig


def milestone(fraction: float, epochs: int) -> int:
    """The epoch, counted from 0, that a fraction of the stage names."""
    return min(int(fraction * epochs + 0.5), epochs - 1)


def beta_at(epoch: int, sieve: SieveConfig) -> float:
    """0 until the ramp's first epoch, `sieve.beta` from its last one on."""
    assert sieve.beta is not None and sieve.epochs is not None
    first = milestone(sieve.ramp_start, sieve.epochs)
    last = int(sieve.ramp_end * sieve.epochs + 0.5) - 1
    if epoch < first:
        return 0.0
    return sieve.beta if epoch >= last else sieve.beta * (epoch - first) / (last - first)


def learning_rate_at(progress: float, optimiser: OptimiserConfig) -> float:
    """The rate when `progress` of the stage is done."""
    peak, warmup = optimiser.learning_rate, optimiser.warmup
    assert peak is not None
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
