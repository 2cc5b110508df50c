"""The adaptive rule's verdict for people who have a model already."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cores_star.common.errors import CoresStarError
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.data.dataset import check_limits
from cores_star.data.sources.in_memory import numbered_labels
from cores_star.methods.adaptive.examination import examine


@dataclass(frozen=True, kw_only=True)
class LabelIssues(Verdict):
    """Its classes are positions in `class_names`."""

    class_names: list[str]


def find_label_issues(
    labels: Any, *, features: Any = None, probabilities: Any = None, class_names: Sequence[str] | None = None
) -> LabelIssues:
    """Judge labels by either of two inputs, each with a row per image.

    Args:
        labels: Numbers or names. -1 and None mark unlabelled images.
        features: From a model that has not learnt these labels, such as a pretrained one.
        probabilities: Out of sample, as cross-validation gives them, with a column per class.
        class_names: What label numbers stand for. Default: the sorted distinct labels.
    """
    if (features is None) == (probabilities is None):
        raise CoresStarError("Pass either features= or probabilities=.")
    given = probabilities if features is None else features
    values = given.detach().float().cpu().numpy() if torch.is_tensor(given) else np.asarray(given, np.float32)
    numbers, names = numbered_labels(labels, class_names)
    if values.ndim != 2 or len(values) != len(numbers) or not values.size or not np.isfinite(values).all():
        raise CoresStarError(
            f"Expected {len(numbers):,} rows of finite numbers, one a label; got shape {values.shape}."
        )
    check_limits(len(numbers), names)
    if len(np.unique(numbers[numbers != UNLABELLED])) < 2:
        raise CoresStarError("Fewer than two classes have a label. Label images of at least two.")
    if features is None:
        if values.min() < 0 or not np.allclose(values.sum(1), 1, atol=0.02):
            raise CoresStarError("Each row of probabilities must sum to 1. Pass logits as features= instead.")
        # The logarithm gives back the logits. The floor keeps a model's zeros from outweighing all else.
        values = np.log(values + 0.01 / values.shape[1])
    verdict = examine(values, torch.from_numpy(numbers), len(names))
    return LabelIssues(**vars(verdict), class_names=names)
