"""The final list of wrong labels, from the split and from the trained network's features."""

from dataclasses import replace

import numpy as np

from cores_star.labels.posterior import LabelPosterior
from cores_star.noise_model.fitted_rule import sparing_last_images

_FEW_LABELS = 50  # with as many to show whether it has memorised, the network is believed by half


def final_list(split: LabelPosterior, last: LabelPosterior, sieve: LabelPosterior) -> LabelPosterior:
    """`last` is the adaptive rule's posterior on the trained network, and `sieve` that network's last re-scoring.

    The trained network is the better judge, unless it has memorised: one that fits every label finds none wrong. As
    far as it has, the split gets up to half a vote in the ranking, and keeps its number of wrong labels. Where
    too few labels show how far that is, as in a small set, the split stands.
    """
    if split.probabilities is None:
        return last
    memorised, doubt = _memorised_share(split, sieve)
    vote, kept = doubt + (1 - doubt) * memorised / 2, doubt + (1 - doubt) * memorised
    ranking = last.scores + vote * (split.scores - last.scores)
    of_last, of_split = np.sort(last.scores), np.sort(split.scores)
    scores = np.empty_like(last.scores)
    scores[np.lexsort((ranking, split.labelled))] = of_last + kept * (of_split - of_last).clip(min=0)
    return within_range_of(split, sparing_last_images(last.rescored(scores)))


def _memorised_share(split: LabelPosterior, sieve: LabelPosterior) -> tuple[float, float]:
    """Of the labels that the split flagged and stage two trained on all the same, how many the network now predicts.

    With the doubt that their number leaves, from 0 to 1.
    """
    trained_on = split.flagged & sieve.clean
    count = int(trained_on.sum())
    return int((sieve.scores[trained_on] < 0).sum()) / max(count, 1), _FEW_LABELS / (count + _FEW_LABELS)


def within_range_of(split: LabelPosterior, posterior: LabelPosterior) -> LabelPosterior:
    """A network that was trained on the split bears it out, right or wrong. So the split's range still holds."""
    if split.noise_rate_range is None or posterior.noise_rate_range is None:
        return posterior
    limits = np.concatenate([split.noise_rate_range, posterior.noise_rate_range])
    return replace(posterior, noise_rate_range=np.array([limits.min(), limits.max()]))
