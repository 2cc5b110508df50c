"""The images whose labels, from a person, would help the model most.

Those are the ones whose two likeliest classes are closest. An answer also settles some of its neighbours' doubt, so
they are taken one by one, each where it settles the most that is left.
"""

import numpy as np
import torch
import torch.nn.functional as F

from cores_star.labels.posterior import LabelPosterior
from cores_star.store.stacks import Stack

_FEWEST_CANDIDATES, _NEIGHBOURS, _PART = 5000, 20, 1024
_SHARPNESS = 3  # an answer settles a neighbour's doubt by this power of their cosine


def label_next(posterior: LabelPosterior, features: Stack, excluded: np.ndarray, budget: int) -> np.ndarray:
    """Rows, the most useful first."""
    if posterior.probabilities is None:
        return posterior.ranking[~excluded[posterior.ranking]][:budget]
    best = np.sort(posterior.soft_labels()[1], axis=1)
    doubts = (1 - best[:, -1] + best[:, -2]).clip(min=1e-6)
    rows = np.flatnonzero(~excluded)
    rows = np.sort(rows[(-doubts[rows]).argsort(stable=True)[: max(_FEWEST_CANDIDATES, 2 * budget)]])
    if not (count := min(budget, len(rows))):
        return rows[:0]
    values = torch.as_tensor(features[rows])
    directions, doubt = F.normalize(values - values.mean(0)), torch.from_numpy(doubts[rows]).double()
    nearest = [(part @ directions.T).topk(min(_NEIGHBOURS, len(rows))) for part in directions.split(_PART)]
    cosines, neighbours = (torch.cat(parts) for parts in zip(*nearest, strict=True))
    settled, is_open, chosen = cosines.clamp(0, 1) ** _SHARPNESS, torch.ones(len(rows), dtype=torch.bool), []
    for _ in range(count):
        gains = (settled * doubt[neighbours]).sum(1) * doubt.sqrt()
        chosen.append(place := int(gains.where(is_open, -1).argmax()))
        doubt[neighbours[place]] *= 1 - settled[place]
        is_open[place] = False
    return rows[chosen]
