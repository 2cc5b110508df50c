"""A linear head's accuracy on new images, and the temperature at which its confidence matches that.

Neither uses held-out images. Cross-validation heads are trained and scored on the verdict's folds, which keep copies
together, and against its soft labels, so that wrong labels do not count as the model's mistakes.
"""

import math

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn

from cores_star.common.console import progress
from cores_star.common.groups import assign_folds
from cores_star.common.verdict import Verdict
from cores_star.engine.batching import cut, shuffled
from cores_star.engine.evaluation import per_image
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Batch, Epoch, Loss
from cores_star.methods.base import LabelledObjective, Session
from cores_star.models.classifier import linear_head

_ENOUGH_SCORED, _MOST_SCORED = 1500, 10_000
_MOST_CROSS_VALIDATED = 100_000  # a head cannot learn more images by heart, so it is scored itself
_WIDEST_FACTOR = 10


class _SoftLabels(LabelledObjective[Epoch]):
    """`-sum_k q_k log p_k` on some rows, with stage two's schedule."""

    name = "calibration"

    def __init__(self, session: Session, verdict: Verdict, rows: Tensor) -> None:
        super().__init__(session)
        self.epochs, self.optimiser = self.plan.consistency.epochs, self.plan.consistency.optimiser
        self.rows = rows
        self.classes, self.probabilities = (torch.from_numpy(part).to(self.device) for part in verdict.soft_labels())

    def begin_epoch(self, number: int, generator: torch.Generator) -> Epoch:
        batches = cut(shuffled(self.rows, generator), self.plan.consistency.batch_size, generator)
        return Epoch(number=number, batches=[(rows,) for rows in batches])

    def loss(self, network: nn.Module, batch: Batch, epoch: Epoch) -> Loss:
        index, shares = self.on_device(batch[0])
        log_predicted = network(self.views.weak(batch[0])).float().log_softmax(1)
        losses = -(self.probabilities[index] * log_predicted.gather(1, self.classes[index])).sum(1)
        return Loss((losses * shares).sum(), {})


def calibrate(session: Session, verdict: Verdict) -> tuple[float, float]:
    """The temperature, and the estimated accuracy."""
    rows = shuffled(torch.from_numpy(verdict.labelled.nonzero()[0]), torch.Generator().manual_seed(0))
    if len(rows) > _MOST_CROSS_VALIDATED:
        rows = rows[:_MOST_SCORED]
        logits = _logits(session, session.network, rows)
    else:
        rows, logits = _cross_validate(session, verdict, rows)
    classes, probabilities = (part[rows.numpy()] for part in verdict.soft_labels())
    right = float(np.sum(probabilities, where=classes == logits.argmax(1, keepdim=True).numpy()))
    wanted = (right + 1) / (len(rows) + 2)  # a run of successes is no proof of certainty

    def gap(log_temperature: float) -> float:
        confidence = (logits / math.exp(log_temperature)).softmax(1).amax(1)
        return abs(float(confidence.mean()) - wanted)

    limit = math.log(_WIDEST_FACTOR)
    return math.exp(minimize_scalar(gap, bounds=(-limit, limit), method="bounded").x), right / len(rows)


def _cross_validate(session: Session, verdict: Verdict, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of enough folds, and their out-of-fold logits."""
    # A split from before version 3 has none.
    numbers = (
        verdict.folds if verdict.folds is not None else assign_folds(np.arange(len(verdict.labels)), verdict.labels)
    )
    fold_of = torch.from_numpy(numbers)[rows]
    folds = [rows[fold_of == fold] for fold in fold_of.unique()]
    folds, parts = folds[: math.ceil(_ENOUGH_SCORED / len(folds[0]))], []
    for fold in progress(folds, "Calibrating", len(folds), "fold"):
        others = rows[~torch.isin(rows, fold)]
        head = nn.Sequential(linear_head(session.inputs.classifier.spec.features, session.classes))
        head.to(session.views.device)
        objective = _SoftLabels(session, verdict, others)
        Trainer(session.plan, session.runtime).fit(head, session.inputs.parameter_groups(head), objective)
        # Its training is not quite that of the model's head, so it is given that one's scale.
        seen = others[:_MOST_SCORED]
        scale = _spread(_logits(session, session.network, seen)) / _spread(_logits(session, head, seen))
        parts.append(_logits(session, head, fold) * scale)
    return torch.cat(folds), torch.cat(parts)


def _logits(session: Session, head: nn.Module, rows: Tensor) -> Tensor:
    return per_image(lambda batch, _: head(batch), session.views, session.runtime, rows)


def _spread(logits: Tensor) -> Tensor:
    return logits.std(1).mean().clamp(min=1e-12)
