"""Where images fall into tight clusters, the labels cannot say whether a stray one is doubt or noise. The gap can.

If the nearest class leads the next with mean m and variance v, that gives log odds of about m² / v.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

_LEAD_BY_CHANCE, _SUREST_LEAD = 2.0, 10.0
_LEAST_VARIANCE = 1e-3
_STEPS = 5


def separation(standard: Tensor) -> tuple[Tensor, float]:
    """Each weight's part in the mean lead, [classifiers, classes], and the log odds that the gap vouches for."""
    centred = _centred_between_clusters(standard)
    best, classes = centred[0].topk(2)
    leads, leaders = best[:, 0] - best[:, 1], classes[:, 0]
    means = leaders.bincount(leads) / leaders.bincount().clamp(min=1)
    log_odds = leads.mean().square() / (leads - means[leaders]).square().mean().clamp(min=_LEAST_VARIANCE)
    first, second = centred.gather(2, classes.expand(len(centred), -1, -1)).unbind(2)
    parts = torch.zeros_like(centred[:, 0]).index_add_(1, leaders, first).index_add_(1, classes[:, 1], -second)
    return parts / len(leaders), float((log_odds - _LEAD_BY_CHANCE).clamp(0, _SUREST_LEAD))


def _centred_between_clusters(standard: Tensor) -> Tensor:
    """Puts each class's 0 midway between its images and the others. Beside a rare class, it would lie among those."""
    centred = standard
    for _ in range(_STEPS):
        own = F.one_hot(centred[0].argmax(1), standard.shape[2]).float()
        inside, outside = ((standard * part).sum(1) / part.sum(0).clamp(min=1) for part in (own, 1 - own))
        inside = torch.where(own.any(0), inside, standard.amax(1))
        centred = standard - ((inside + outside) / 2)[:, None]
    return centred
