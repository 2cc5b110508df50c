"""A model's accuracy on new images, the temperature at which its confidence matches that, and its operating point.

None uses held-out images. They come from predictions out of fold, which are scored against the posterior's soft labels,
so that wrong labels do not count as the model's mistakes.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from cores_star.data.dataset import TrainingData
from cores_star.engine.batching import shuffled
from cores_star.engine.evaluation import per_image
from cores_star.methods.base import Session
from cores_star.methods.head_search import HeadChoice
from cores_star.methods.on_backbone import BackboneResult
from cores_star.methods.soft_labels import dense_soft_labels
from cores_star.models.operating_point import TO_A_PERSON
from cores_star.run.calibrating.requirements import label_doubts, operating_point, upper_bound

_MOST_SCORED = 10_000
_WIDEST_FACTOR = 10


@dataclass(frozen=True, kw_only=True)
class Calibration:
    accuracy_range: tuple[float, float]
    left_to_a_person: float | None
    warnings: list[str]


def calibrate(session: Session, result: BackboneResult) -> Calibration:
    """Gives the session's classifier its temperature and thresholds."""
    # The split, since a fine-tuned model's own re-scoring echoes it and would flatter it.
    classifier, tuned, posterior = session.inputs.classifier, result.fine_tuned, result.split
    rows, logits = (tuned.rows, tuned.logits) if tuned else _out_of_fold(session, result.head)
    logits, truth = logits + classifier.logit_shift.cpu(), dense_soft_labels(posterior, rows, session.classes)
    predicted = logits.argmax(1)
    credits = truth.gather(1, predicted[:, None])[:, 0].numpy()
    right = float(credits.sum())
    least_right = _least_right(session.data, rows.numpy(), predicted.numpy(), credits, posterior.ambiguity or 0.0)
    temperature = _temperature(logits, (right + 1) / (len(rows) + 2))  # a run of successes is no proof of certainty
    point, left, warnings = None, None, list[str]()
    if session.plan.require.asked:
        probabilities = (logits / temperature).softmax(1)
        point, warnings = operating_point(session.plan.require, probabilities, truth, session.data.class_names)
        warnings += label_doubts(session.plan.require, float(posterior.flagged[posterior.labelled].mean()))
        left = float((point.decide(probabilities) == TO_A_PERSON).float().mean())
    classifier.spec = replace(classifier.spec, temperature=temperature, operating_point=point)
    limits = least_right / len(rows), right / len(rows)
    return Calibration(accuracy_range=limits, left_to_a_person=left, warnings=warnings)


def _least_right(
    data: TrainingData, rows: np.ndarray, predicted: np.ndarray, credits: np.ndarray, ambiguity: float
) -> float:
    """Where the model overrules a label, the soft label sides with it, since both come from the same features.

    That can be trusted as far as the mistakes ignore the picture, or as far as a spot check bears the model out.
    """
    agrees = predicted == data.labels[rows]
    checked = data.spot_checked[rows] & (predicted != data.labels_before_review(data.class_names)[rows])
    share = 1 - float(upper_bound((~agrees[checked]).sum(), checked.sum()))
    claimed = credits[~agrees].sum()
    vouched_for = max((1 - ambiguity) * claimed, share * (~agrees & ~data.trusted[rows]).sum())
    return float(credits[agrees].sum() + min(vouched_for, claimed))


def _temperature(logits: Tensor, accuracy: float) -> float:
    def gap(log_temperature: float) -> float:
        return abs(float((logits / math.exp(log_temperature)).softmax(1).amax(1).mean()) - accuracy)

    limit = math.log(_WIDEST_FACTOR)
    return math.exp(minimize_scalar(gap, bounds=(-limit, limit), method="bounded").x)


def _out_of_fold(session: Session, choice: HeadChoice) -> tuple[Tensor, Tensor]:
    if not choice.heads:  # too many images to learn by heart
        sample = shuffled((choice.folds >= 0).nonzero()[:, 0], torch.Generator().manual_seed(0))[:_MOST_SCORED]
        return sample, per_image(lambda batch, _: session.network(batch), session.views, session.runtime, sample)
    rows = {fold: (choice.folds == fold).nonzero()[:, 0] for fold in choice.heads}
    logits = [choice.logits(fold, session.inputs.head_features(), own) for fold, own in rows.items()]
    return torch.cat(list(rows.values())), torch.cat(logits)
