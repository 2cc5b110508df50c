"""From what the user requires of the decisions to thresholds, and to what those achieve."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import TrainingData
from cores_star.models.operating_point import NEVER, OperatingPoint
from cores_star.settings.config import RATE_KINDS, RequireConfig

_CONFIDENCE = 0.9


def check_requirements(required: RequireConfig, data: TrainingData) -> None:
    for kind in RATE_KINDS:
        if unknown := sorted(required.rates(kind).keys() - set(data.class_names)):
            raise CoresStarError(
                f"--require.{kind} names {listed(list(map(repr, unknown)))}, which is no class. "
                f"Use one of {listed(data.class_names, 20)}."
            )


def operating_point(
    required: RequireConfig, probabilities: Tensor, truth: Tensor, class_names: list[str]
) -> tuple[OperatingPoint, list[str]]:
    """From out-of-fold `probabilities` and soft labels. With a warning for each rate that cannot be vouched for."""
    claims, needs = [NEVER] * len(class_names), np.zeros(len(class_names))
    promises, warnings = [], []

    for name, rate in required.rates("recall").items():
        label = class_names.index(name)
        values, order = probabilities[:, label].sort()
        missed, total = (truth[order, label].cumsum(0) - truth[order, label]).numpy(), float(truth[:, label].sum())
        sure = upper_bound(missed, total) <= 1 - rate
        claims[label] = float(values[(sure if sure.any() else missed <= (1 - rate) * total / 2).nonzero()[0][-1]])
        promises.append(f"find {_shown(rate)} of {name}")
        if not sure.any():
            warnings.append(
                f"A recall of {_shown(rate)} for {name} cannot be vouched for with {total:.0f} images of it, and may "
                f"be missed. Label {_needed(1 - rate):,} or more, or ask for less."
            )

    decided = OperatingPoint(claims=claims, needs=needs.tolist(), promises=[]).decide(probabilities)
    confidence, right = (part.gather(1, decided.clamp(min=0)[:, None])[:, 0] for part in (probabilities, truth))
    for promise, labels, allowed in _limits_on_errors(required, class_names):
        among = torch.isin(decided, torch.tensor(labels)) & (confidence >= torch.from_numpy(needs)[decided])
        values, order = confidence[among].sort(descending=True)
        sure = upper_bound((1 - right[among][order]).cumsum(0).numpy(), 1 + np.arange(len(order))) <= allowed
        needs[labels] = needs[labels].clip(min=float(values[sure.nonzero()[0][-1]]) if sure.any() else NEVER)
        promises.append(promise)
        if not sure.any():
            warnings.append(
                f"No threshold can be vouched for to {promise}, so all those decisions are left to a person. It takes "
                f"{_needed(allowed):,} confident and right ones among the training images. Ask for less, or add images."
            )
    return OperatingPoint(claims=claims, needs=needs.tolist(), promises=promises), warnings


def label_doubts(required: RequireConfig, flagged_share: float) -> list[str]:
    """Where the sieve overrules a label it sides with the model, so the model's errors there go uncounted."""
    if flagged_share <= min(required.allowed_errors):
        return []
    return [
        f"{flagged_share:.1%} of the labels are flagged, which is more than the errors that --require allows, so its "
        "rates may be missed. Review the flags and train again."
    ]


def _limits_on_errors(required: RequireConfig, class_names: list[str]) -> Iterator[tuple[str, list[int], float]]:
    """In words, the decisions that it concerns, and the share of them that may be wrong."""
    for name, rate in required.rates("precision").items():
        yield f"be right about {name} {_shown(rate)} of the time", [class_names.index(name)], 1 - rate
    if required.error:
        yield f"err in at most {_shown(required.error)} of the decisions", [*range(len(class_names))], required.error


def upper_bound(errors: np.ndarray | float, count: np.ndarray | float) -> np.ndarray:
    """Clopper and Pearson's, on the rate of errors."""
    return beta.ppf(_CONFIDENCE, errors + 1, np.maximum(count - errors, 1e-9))


def _needed(allowed: float) -> int:
    """Images without an error."""
    return int(np.ceil(np.log(1 - _CONFIDENCE) / np.log(1 - allowed)))


def _shown(rate: float) -> str:
    return f"{100 * rate:.4g}%"
