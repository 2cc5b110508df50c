"""The final list of wrong labels, from the split and from the trained network's features."""

from dataclasses import replace

import numpy as np

from cores_star.labels.posterior import LabelPosterior
from cores_star.noise_model.fitted_rule import sparing_last_images


def final_list(split: LabelPosterior, last: LabelPosterior, sieve: LabelPosterior) -> LabelPosterior:
    """`last` is the adaptive rule's posterior on the trained network, and `sieve` that network's last re-scoring.

    The trained network is the better judge, unless it has memorised: one that fits every label finds none wrong. As
    far as it has, the split gets up to half a vote in the ranking, and keeps its number of wrong labels.
    """
    if split.probabilities is None:
        return last
    memorised = _memorised_share(split, sieve)
    ranking = last.scores + memorised / 2 * (split.scores - last.scores)
    of_last, of_split = np.sort(last.scores), np.sort(split.scores)
    scores = np.empty_like(last.scores)
    scores[np.lexsort((ranking, split.labelled))] = of_last + memorised * (of_split - of_last).clip(min=0)
    return within_range_of(split, sparing_last_images(last.rescored(scores)))


def _memorised_share(split: LabelPosterior, sieve: LabelPosterior) -> float:
    """Of the labels that the split flagged and stage two trained on all the same, how many the network now predicts."""
    trained_on = split.flagged & sieve.clean
    return float(((sieve.scores[trained_on] < 0).sum() + 1) / (trained_on.sum() + 1))


def within_range_of(split: LabelPosterior, posterior: LabelPosterior) -> LabelPosterior:
    """A network that was trained on the split bears it out, right or wrong. So the split's range still holds."""
    if split.noise_rate_range is None or posterior.noise_rate_range is None:
        return posterior
    limits = np.concatenate([split.noise_rate_range, posterior.noise_rate_range])
    return replace(posterior, noise_rate_range=np.array([limits.min(), limits.max()]))
