"""From class probabilities to a posterior, part by part, since those of a large set would not fit in memory."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cores_star.common.console import progress
from cores_star.labels.posterior import LIKELIER_THAN_NOT, LabelPosterior

_ALTERNATIVES = 3
_SUREST_LOG_ODDS = 12
_PART = 8192


def posterior_of(labels: np.ndarray, classes: int, class_posterior: Callable[[Tensor], Tensor]) -> LabelPosterior:
    """`class_posterior` is given some rows."""
    shape = len(labels), min(_ALTERNATIVES, classes - 1)
    scores, shares, alternatives = torch.zeros(len(labels)), torch.zeros(shape), torch.zeros(shape, dtype=torch.long)
    parts = torch.arange(len(labels)).split(_PART)
    for rows in progress(parts, "Scoring labels", len(parts), "part"):
        posterior, given = class_posterior(rows), torch.from_numpy(labels[rows.numpy(), None]) == torch.arange(classes)
        rivals, own = posterior.masked_fill(given, 0), (posterior * given).sum(1)
        wrong = rivals.sum(1).clamp(min=1e-37)
        scores[rows] = _unsaturated(wrong.log() - own.clamp(min=1e-37).log())
        best, alternatives[rows] = rivals.masked_fill(given, -1).topk(shape[1])
        shares[rows] = best / wrong[:, None]
    probabilities = (shares * scores[:, None]).numpy()
    return LabelPosterior.from_scores(
        labels, scores.numpy(), LIKELIER_THAN_NOT, alternatives=alternatives.numpy(), probabilities=probabilities
    )


def _unsaturated(log_odds: Tensor) -> Tensor:
    """The probability, with huge odds drawn in: in float32 they would all be 1, and lose their order."""
    return (log_odds / (1 + (log_odds / _SUREST_LOG_ODDS).square()).sqrt()).sigmoid()
