"""The adaptive rule's posterior for people who have a model already."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse

from cores_star.common.errors import CoresStarError, brief, listed
from cores_star.data.dataset import check_limits
from cores_star.data.sources.in_memory import group_names_of, numbered_labels
from cores_star.labels.doubts import group_doubts, posterior_doubts
from cores_star.labels.groups import numbered_groups
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.noise_model.fitted_rule import fit_rule


@dataclass(frozen=True, kw_only=True)
class LabelIssues(LabelPosterior):
    """Its classes are positions in `class_names`."""

    class_names: list[str]


def find_label_issues(
    labels: Any,
    *,
    features: Any = None,
    probabilities: Any = None,
    class_names: Sequence[str] | None = None,
    groups: Any = None,
) -> LabelIssues:
    """Judge labels by either of two inputs, each with a row per image. Warns where they leave the posterior in doubt.

    Args:
        labels: Numbers or names. -1 and None mark unlabelled images.
        features: From a model that has not learnt these labels, such as a pretrained one.
        probabilities: Out of sample, as cross-validation gives them, with a column per class.
        class_names: What label numbers stand for. Default: the sorted distinct labels.
        groups: Each image's patient, video or batch. A label is judged by the other groups' labels alone.
    """
    if (features is None) == (probabilities is None):
        raise CoresStarError("Pass either features= or probabilities=.")
    numbers, names = numbered_labels(labels, class_names)
    values = _rows(probabilities if features is None else features, len(numbers))
    check_limits(len(numbers), names)
    if len(np.unique(numbers[numbers != UNLABELLED])) < 2:
        raise CoresStarError("Fewer than two classes have a label. Label images of at least two.")
    if features is None:
        if values.min() < 0 or not np.allclose(values.sum(1), 1, atol=0.02):
            raise CoresStarError("Each row of probabilities must sum to 1. Pass logits as features= instead.")
        # The logarithm gives back the logits. The floor keeps a model's zeros from outweighing all else.
        values = np.log(values + 0.01 / values.shape[1])
    together = None if groups is None else numbered_groups(group_names_of(groups, len(numbers)))
    # Images with equal probabilities need be no copies.
    posterior = fit_rule(values, numbers, len(names), together, find_copies=features is not None).posterior
    remedy = "Pass the features of a better model, or more images."
    for doubt in (*group_doubts(together, numbers, names), *posterior_doubts(posterior, remedy)):
        warnings.warn(doubt, stacklevel=2)
    return LabelIssues(**vars(posterior), class_names=names)


def _rows(given: Any, count: int) -> np.ndarray:
    if torch.is_tensor(given):
        given = given.detach().to_dense().float().cpu()
    try:
        values = np.asarray(given.toarray() if issparse(given) else given, np.float32)
    except (TypeError, ValueError) as error:
        raise CoresStarError(f"Expected {count:,} rows of numbers, one a label ({brief(error)}).") from error
    if values.ndim != 2 or len(values) != count or not values.size:
        raise CoresStarError(f"Expected {count:,} rows of numbers, one a label; got shape {values.shape}.")
    if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
        raise CoresStarError(
            f"These rows, counted from 0, hold NaN or infinity: {listed(broken.tolist())}. Leave them out."
        )
    return values
