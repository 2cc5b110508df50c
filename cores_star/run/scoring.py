"""Everything that looks at true labels or held-out images. It only reports: nothing flows back into training."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import torch
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from torch import Tensor

from cores_star.data.dataset import TrainingData
from cores_star.engine.board import Board
from cores_star.engine.evaluation import per_image
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, Views
from cores_star.methods.base import Verdict
from cores_star.models.classifier import Classifier

# Held-out images scored after an epoch that is not a stage's last.
_CURVE_IMAGES = 2000
_MOST_CLASS_CURVES = 200


def precision_recall_f1(predicted: np.ndarray, actual: np.ndarray) -> dict[str, float]:
    figures = precision_recall_fscore_support(actual, predicted, average="binary", zero_division=0)
    return dict(zip(("precision", "recall", "f1"), map(float, figures[:3]), strict=True))


def detection(data: TrainingData, clean: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """With *wrong label* as the positive class."""
    wrong = (data.labels != data.true_labels)[data.labelled]
    ranking = average_precision_score(wrong, scores[data.labelled]) if wrong.any() else 0.0
    return precision_recall_f1(~clean[data.labelled], wrong) | {"average_precision": float(ranking)}


def class_accuracies(predicted: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Of the classes that occur among `labels`."""
    sizes, hits = np.bincount(labels), np.bincount(labels, predicted == labels)
    return {int(label): float(hits[label] / sizes[label]) for label in sizes.nonzero()[0]}


def class_counts(data: TrainingData, chosen: np.ndarray | bool = True) -> np.ndarray:
    return np.bincount(data.labels[chosen & data.labelled], minlength=data.classes)


def predictions_of(classifier: Classifier, views: Views, runtime: Runtime, index: Tensor | None = None) -> np.ndarray:
    model = classifier.classify if isinstance(views, FeatureViews) else classifier
    return per_image(lambda inputs, _: model(inputs).argmax(1), views, runtime, index).numpy()


@dataclass(frozen=True)
class Scorer:
    data: TrainingData
    held_out: Views | None
    runtime: Runtime
    board: Board

    def accuracy(self, classifier: Classifier, *, quick: bool) -> dict[str, Any]:
        if self.held_out is None or self.data.held_out is None:
            return {}
        count = len(self.held_out)
        index = torch.linspace(0, count - 1, min(count, _CURVE_IMAGES)).long() if quick else torch.arange(count)
        predicted = predictions_of(classifier, self.held_out, self.runtime, index)
        labels = self.data.held_out.labels[index.numpy()]
        by_class = class_accuracies(predicted, labels)
        figures = {"accuracy": float((predicted == labels).mean()), "balanced_accuracy": fmean(by_class.values())}
        named = {self.data.class_names[label]: value for label, value in by_class.items()}
        return figures if quick else figures | {"class_accuracy": named}

    def sieve_quality(self, stage: str, verdict: Verdict, step: int) -> dict[str, float]:
        """`clean_*` take *clean* as the positive class, as the paper's figures do."""
        data, clean, scores = self.data, verdict.clean.numpy(), verdict.scores.numpy()
        kept = class_counts(data, clean) / class_counts(data).clip(min=1)
        self.board.histogram(f"{stage}_kept_by_class/all_classes", kept, step)
        if data.classes <= _MOST_CLASS_CURVES:
            self.board.scalars(f"{stage}_kept_by_class", dict(zip(data.class_names, kept.tolist(), strict=True)), step)
        labelled = data.labelled
        if data.true_labels is None:
            self.board.histogram(f"{stage}_scores/all", scores[labelled], step)
            return {}
        right = data.labels == data.true_labels
        self.board.histogram(f"{stage}_scores/truly_clean", scores[labelled & right], step)
        self.board.histogram(f"{stage}_scores/truly_corrupted", scores[labelled & ~right], step)
        figures = {f"clean_{name}": value for name, value in precision_recall_f1(clean, labelled & right).items()}
        return figures | {"wrong_label_f1": precision_recall_f1(labelled & ~clean, labelled & ~right)["f1"]}
