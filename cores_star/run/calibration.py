"""A linear head's accuracy on new images, and the temperature at which its confidence matches that.

Neither uses held-out images. Twins of the head are trained on four fifths of the training images and scored on the
rest, against the verdict's probabilities, so that wrong labels do not count as the model's mistakes.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from cores_star.common.console import progress
from cores_star.data.dataset import UNLABELLED
from cores_star.engine.optimisers import build_optimiser, set_learning_rate
from cores_star.engine.schedules import learning_rate_at
from cores_star.methods.base import Session, Verdict
from cores_star.models.classifier import linear_head
from cores_star.settings.plan import ConsistencyPlan

_FOLDS = 5
_ENOUGH_SCORED, _MOST_SCORED = 1500, 10_000
_MOST_FOR_TWINS = 100_000  # a head cannot learn more images by heart, so it is scored itself
_WIDEST_FACTOR = 10


def calibrate(session: Session, verdict: Verdict) -> tuple[float, float]:
    """The temperature, and the estimated accuracy. The verdict must have alternatives and their chances."""
    generator, found = torch.Generator().manual_seed(0), verdict.details()
    rows = (session.labels != UNLABELLED).nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)]
    itself = len(rows) > _MOST_FOR_TWINS
    rows = rows[:_MOST_SCORED] if itself else rows
    features = torch.from_numpy(session.features()[rows.numpy()])
    classes = torch.stack([session.labels, found["alternatives"]], 1)[rows]
    chances = torch.stack([1 - verdict.scores, found["chances"]], 1)[rows]

    @torch.no_grad()
    def head(inputs: Tensor) -> Tensor:
        return session.network(inputs.to(session.views.device)).cpu()

    if itself:
        logits = head(features)
    else:
        folds = torch.arange(len(rows)).tensor_split(min(_FOLDS, len(rows)))
        folds, parts = folds[: math.ceil(_ENOUGH_SCORED / len(folds[0]))], []
        for fold in progress(folds, "Calibrating", len(folds), "fold"):
            others = torch.cat([torch.arange(int(fold[0])), torch.arange(int(fold[-1]) + 1, len(rows))])
            twin = _twin(features[others], classes[others], chances[others], session, generator)
            # The twin's training is not quite the head's, so it is given the head's scale.
            seen = features[others[:_MOST_SCORED]]
            parts.append(twin(features[fold]) * _spread(head(seen)) / _spread(twin(seen)))
        logits = torch.cat(parts)
    right = float((chances[: len(logits)] * (classes[: len(logits)] == logits.argmax(1, keepdim=True))).sum())
    wanted = (right + 1) / (len(logits) + 2)  # a run of successes is no proof of certainty

    def gap(log_temperature: float) -> float:
        return abs(float((logits / math.exp(log_temperature)).softmax(1).amax(1).mean()) - wanted)

    limit = math.log(_WIDEST_FACTOR)
    return math.exp(minimize_scalar(gap, bounds=(-limit, limit), method="bounded").x), right / len(logits)


def _spread(logits: Tensor) -> Tensor:
    return logits.std(1).mean().clamp(min=1e-12)


def _twin(
    features: Tensor, classes: Tensor, chances: Tensor, session: Session, generator: torch.Generator
) -> Callable[[Tensor], Tensor]:
    plan: ConsistencyPlan = session.plan.consistency
    twin = nn.Sequential(linear_head(features.shape[1], session.classes))
    optimiser = build_optimiser(twin, plan.optimiser)
    for epoch in range(plan.epochs):
        batches = torch.randperm(len(features), generator=generator).split(plan.batch_size)
        for step, rows in enumerate(batches):
            done = (epoch + step / len(batches)) / plan.epochs
            set_learning_rate(optimiser, learning_rate_at(done, plan.optimiser), 1.0)
            optimiser.zero_grad()
            losses = -F.log_softmax(twin(features[rows]), 1).gather(1, classes[rows]) * chances[rows]
            losses.sum(1).mean().backward()
            optimiser.step()
    return twin.requires_grad_(False)
