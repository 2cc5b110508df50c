"""The final list of wrong labels, from the split and from the trained network's features."""

from dataclasses import replace

import numpy as np

from cores_star.labels.posterior import LabelPosterior
from cores_star.noise_model.fitted_rule import sparing_last_images


def final_list(split: LabelPosterior, last: LabelPosterior) -> LabelPosterior:
    """Labels are ranked by the mean of the two probabilities of being wrong, and no fewer are flagged than before.

    The `last` posterior comes from a better network, which ranks them better. But that network has had longer to
    memorise, and one that fits every label finds none wrong. So it may raise the split's estimate, and never lower it.
    """
    if split.probabilities is None:
        return last
    mean = (split.scores + last.scores) / 2
    scores = np.empty_like(mean)
    scores[np.lexsort((mean, split.labelled))] = np.maximum(np.sort(split.scores), np.sort(mean))
    return within_range_of(split, sparing_last_images(last.rescored(scores)))


def within_range_of(split: LabelPosterior, posterior: LabelPosterior) -> LabelPosterior:
    """A network that was trained on the split bears it out, right or wrong. So the split's range still holds."""
    if split.noise_rate_range is None or posterior.noise_rate_range is None:
        return posterior
    limits = np.concatenate([split.noise_rate_range, posterior.noise_rate_range])
    return replace(posterior, noise_rate_range=np.array([limits.min(), limits.max()]))
