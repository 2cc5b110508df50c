"""The final list of wrong labels, from the split and from the trained network's features."""

from dataclasses import replace

import numpy as np

from cores_star.common.verdict import Verdict
from cores_star.methods.adaptive.fitted_rule import sparing_last_images


def final_list(split: Verdict, last: Verdict) -> Verdict:
    """Labels are ranked by the mean of the two probabilities of being wrong, and no fewer are flagged than before.

    The `last` verdict comes from a better network, which ranks them better. But that network has had longer to
    memorise, and one that fits every label finds none wrong. So it may raise the split's estimate, and never lower it.
    """
    if split.probabilities is None:
        return last
    mean = (split.scores + last.scores) / 2
    scores = np.empty_like(mean)
    scores[np.lexsort((mean, split.labelled))] = np.maximum(np.sort(split.scores), np.sort(mean))
    return within_range_of(split, sparing_last_images(last.rescored(scores)))


def within_range_of(split: Verdict, verdict: Verdict) -> Verdict:
    """A network that was trained on the split bears it out, right or wrong. So the split's range still holds."""
    if split.noise_rate_range is None or verdict.noise_rate_range is None:
        return verdict
    limits = np.concatenate([split.noise_rate_range, verdict.noise_rate_range])
    return replace(verdict, noise_rate_range=np.array([limits.min(), limits.max()]))
