"""How like each class an image looks, by closed-form classifiers on its features.

Each is fitted to soft labels, [members, classes]. It can score a member without training on that member's own row.
"""

from dataclasses import dataclass
from typing import Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.noise_model.tuning import Tuning

Rows = Tensor | slice
Weights = dict[str, Tensor]
_MOST_LANDMARKS = 1024
_KERNEL_JITTER = 1e-3
_FURTHEST = 10  # in median distances from the centre; one wild row would otherwise set the scale for all


@dataclass(frozen=True)
class Standardiser:
    """Moves features to mean 0 and a mean squared length of 1."""

    median: Tensor
    limit: Tensor
    mean: Tensor
    length: Tensor

    @classmethod
    def of(cls, members: Tensor) -> Self:
        median = members.median(0).values
        distances = (members - median).double().norm(dim=1)
        limit = _FURTHEST * distances[distances > 0].median().nan_to_num(1.0)
        bounded = _bounded(members - median, limit)
        mean = bounded.mean(0)
        return cls(median, limit, mean, (bounded - mean).square().sum(1).mean().sqrt().clamp(min=1e-12))

    def __call__(self, features: Tensor) -> Tensor:
        return (_bounded(features - self.median, self.limit) - self.mean) / self.length


def _bounded(centred: Tensor, limit: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(centred, dim=1, keepdim=True, dtype=torch.float64)
    return (centred / lengths.clamp(min=limit)).float()


def whitener(covariance: Tensor, penalty: Tensor | float) -> Tensor:
    """W, such that `W @ W.T` inverts `covariance + penalty * I`."""
    identity = torch.eye(len(covariance), dtype=torch.float64)
    root = torch.linalg.cholesky(covariance.double() + max(float(penalty), 1e-12) * identity)
    return torch.linalg.solve_triangular(root, identity, upper=False).T.float()


class Classifier(Protocol):
    def __init__(self, members: Tensor, tuning: Tuning) -> None: ...

    def leave_one_out(self, soft_labels: Tensor, rows: Rows) -> Tensor:
        """Scores of these members."""

    def fitted(self, soft_labels: Tensor) -> Weights:
        """All that `score` needs."""

    @staticmethod
    def score(features: Tensor, weights: Weights) -> Tensor:
        """Of other images, from their standardised features."""


def _directions(features: Tensor, whitening: Tensor) -> Tensor:
    # The added coordinate keeps distances from the centre apart when there are few others.
    return F.normalize(F.pad(features @ whitening, (0, 1), value=1.0))


class ClassMeans:
    """The cosine to each class's mean, in whitened features. It is steady with many classes and few images."""

    def __init__(self, members: Tensor, tuning: Tuning) -> None:
        count, size = members.shape
        self._whitener = whitener(members.T @ members / count, tuning.ridge / size + 1 / count)
        self._members = _directions(members, self._whitener)

    def leave_one_out(self, soft_labels: Tensor, rows: Rows) -> Tensor:
        sums, own = soft_labels.T @ self._members, soft_labels[rows]
        products = self._members[rows] @ sums.T - own
        squared_lengths = sums.square().sum(1) - 2 * own * products - own.square()
        return products / squared_lengths.clamp(min=1e-4).sqrt()

    def fitted(self, soft_labels: Tensor) -> Weights:
        return {"whitener": self._whitener, "means": F.normalize(soft_labels.T @ self._members)}

    @staticmethod
    def score(features: Tensor, weights: Weights) -> Tensor:
        return _directions(features, weights["whitener"]) @ weights["means"].T


def _kernel(features: Tensor, landmarks: Tensor) -> Tensor:
    return (-torch.cdist(features, landmarks).square() / 2).exp()


class KernelRegression:
    """Ridge regression with a Gaussian kernel, by Nyström's method. It follows classes that have several modes."""

    def __init__(self, members: Tensor, tuning: Tuning) -> None:
        count = len(members)
        self._landmarks = members[torch.linspace(0, count - 1, min(count, _MOST_LANDMARKS)).long()]
        basis = whitener(_kernel(self._landmarks, self._landmarks), _KERNEL_JITTER)
        mapped = _kernel(members, self._landmarks) @ basis
        mean = mapped.mean(0)
        gram = (mapped - mean).T @ (mapped - mean)
        ridge = whitener(gram, tuning.ridge * gram.trace() / count)
        self._projection, self._centre = basis @ ridge, mean @ ridge
        self._members = (mapped - mean) @ ridge
        self._leverage = (self._members.square().sum(1, keepdim=True) + 1 / count).clamp(max=0.999)

    def leave_one_out(self, soft_labels: Tensor, rows: Rows) -> Tensor:
        targets, leverage = _centred_targets(soft_labels), self._leverage[rows]
        fitted = self._members[rows] @ (self._members.T @ targets)
        return (fitted - leverage * targets[rows]) / (1 - leverage)

    def fitted(self, soft_labels: Tensor) -> Weights:
        weights = self._members.T @ _centred_targets(soft_labels)
        return {"landmarks": self._landmarks, "weights": self._projection @ weights, "offsets": self._centre @ weights}

    @staticmethod
    def score(features: Tensor, weights: Weights) -> Tensor:
        return _kernel(features, weights["landmarks"]) @ weights["weights"] - weights["offsets"]


def _centred_targets(soft_labels: Tensor) -> Tensor:
    frequencies = F.normalize(soft_labels.sum(0), p=1, dim=0)
    return soft_labels - soft_labels.sum(1, keepdim=True) * frequencies


CLASSIFIERS: list[type[Classifier]] = [ClassMeans, KernelRegression]


@dataclass(frozen=True)
class FittedEnsemble:
    standardiser: Standardiser
    weights: list[Weights]

    def __call__(self, features: Tensor) -> Tensor:
        standard = self.standardiser(features)
        return _stacked([kind.score(standard, own) for kind, own in zip(CLASSIFIERS, self.weights, strict=True)])


class Ensemble:
    """All classifiers. Their scores are [classifiers, images, classes], with mean 0 over the classes."""

    def __init__(self, members: Tensor, tuning: Tuning) -> None:
        self._standardiser = Standardiser.of(members)
        standard = self._standardiser(members)
        self.classifiers = [kind(standard, tuning) for kind in CLASSIFIERS]

    def leave_one_out(self, soft_labels: Tensor, rows: Rows = slice(None)) -> Tensor:
        return _stacked([classifier.leave_one_out(soft_labels, rows) for classifier in self.classifiers])

    def fitted(self, soft_labels: Tensor) -> FittedEnsemble:
        return FittedEnsemble(self._standardiser, [classifier.fitted(soft_labels) for classifier in self.classifiers])


def _stacked(scores: list[Tensor]) -> Tensor:
    stacked = torch.stack(scores)
    return stacked - stacked.mean(-1, keepdim=True)
