"""Which of a frozen backbone's features the sieve and the head are given, and the file that keeps the choice.

It is made against the given labels. The posterior's would favour whichever features the posterior came from.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.console import progress
from cores_star.common.errors import reading
from cores_star.data.dataset import TrainingData
from cores_star.engine.batching import rank_within
from cores_star.models.classifier import Classifier
from cores_star.models.pooling import pooled_widths
from cores_star.models.projection import Projection
from cores_star.noise_model.members import folds_of
from cores_star.store.stacks import Stack
from cores_star.store.tensor_files import read_tensors, write_tensors

_MOST_IMAGES = 10_000
_RIDGE = 0.1
# Richer features also see the background and the camera, which cross-validation rewards and new photos do not.
_LEAST_GAIN = 0.01  # for each step
_GAIN_BY_CHANCE = 0.4  # over the root of the images, about one standard error of a gain


@dataclass(frozen=True, kw_only=True)
class FeatureChoice:
    pooling: str
    projection: Projection
    scores: dict[str, float]
    """Of each candidate: the mean of accuracy and balanced accuracy."""
    backbone: str
    """Identifies the features that it projects."""


def choose_features(pooled: Stack, data: TrainingData, classifier: Classifier, asked: str, key: str) -> FeatureChoice:
    """`pooled` are the features of the classifier's encoder, which holds all candidates."""
    blank = torch.zeros(1, *classifier.image_shape, device=classifier.logit_shift.device)
    widths = pooled_widths(classifier.backbone, classifier.spec.pooling, classifier.encoder[0](blank))
    widths = widths if asked == "auto" else {asked: widths[asked]}
    rows = _sample(data.labels)
    features, labels = torch.as_tensor(pooled[rows]), data.labels[rows]
    projections = {
        name: Projection.of(features[:, :width])
        for name, width in progress(widths.items(), "Choosing features", len(widths), "try")
    }
    chosen, scores = next(iter(widths)), {}
    if len(widths) > 1:
        known = labels >= 0
        features, labels, groups = features[known], labels[known], None if data.groups is None else data.groups[rows]
        output = features[:, : widths["output"]].numpy()
        folds = folds_of(output, labels, data.classes, groups if groups is None else groups[known], True)[0]
        scores = {name: _score(projection(features), labels, folds) for name, projection in projections.items()}
        step = max(_LEAST_GAIN, _GAIN_BY_CHANCE / len(labels) ** 0.5)
        chosen = max(scores, key=lambda name: scores[name] - step * list(scores).index(name))
    return FeatureChoice(pooling=chosen, projection=projections[chosen], scores=scores, backbone=key)


def _sample(labels: np.ndarray) -> np.ndarray:
    """Rare classes are taken whole."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return rank_within(torch.from_numpy(labels) + 1, order).argsort(stable=True)[:_MOST_IMAGES].sort().values.numpy()


def _score(features: Tensor, labels: np.ndarray, folds: np.ndarray) -> float:
    """Of a cross-validated ridge regression."""
    given = torch.from_numpy(np.unique(labels, return_inverse=True)[1])
    inputs = F.pad(F.layer_norm(features, features.shape[1:]), (0, 1), value=5.0)
    sizes, right = given.bincount(), torch.zeros(len(given))
    weights = (1 + len(given) / len(sizes) / sizes[given]) / 2
    for fold in np.unique(folds):
        held = torch.from_numpy(folds == fold)
        weighted = inputs[~held] * weights[~held, None]
        gram = weighted.T @ inputs[~held] + _RIDGE * len(given) * torch.eye(inputs.shape[1])
        sums = torch.zeros(len(sizes), inputs.shape[1]).index_add_(0, given[~held], weighted)
        right[held] = ((inputs[held] @ torch.linalg.solve(gram, sums.T)).argmax(1) == given[held]).float()
    return float((right * weights).mean())


def save_choice(path: Path, choice: FeatureChoice) -> None:
    header = {"pooling": choice.pooling, "scores": choice.scores, "backbone": choice.backbone}
    write_tensors(path, "features", choice.projection.state_dict(), header)


def load_choice(path: Path) -> FeatureChoice:
    remedy = "Delete it, and the features are chosen again."
    tensors, header, _ = read_tensors(path, "features", remedy)
    with reading(path, "features file", remedy):
        projection = Projection(*tensors["basis"].shape)
        projection.load_state_dict(tensors)
        return FeatureChoice(projection=projection, **header)
