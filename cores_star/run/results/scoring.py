"""Everything that looks at true labels or held-out images. It only reports: nothing flows back into training."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import torch
from sklearn.metrics import average_precision_score, precision_recall_fscore_support

from cores_star.data.dataset import TrainingData
from cores_star.engine.inputs import Inputs
from cores_star.engine.loop import Trainer
from cores_star.labels.posterior import LabelPosterior
from cores_star.store.tensor_files import digest

# Held-out images scored after an epoch that is not a stage's last. This share of the training images costs about 3%.
_CURVE_SHARE, _CURVE_IMAGES = 0.04, (200, 2000)
_MOST_CLASS_CURVES = 200


def precision_recall_f1(predicted: np.ndarray, actual: np.ndarray) -> dict[str, float]:
    figures = precision_recall_fscore_support(actual, predicted, average="binary", zero_division=0)
    return dict(zip(("precision", "recall", "f1"), map(float, figures[:3]), strict=True))


def detection(data: TrainingData, posterior: LabelPosterior) -> dict[str, float]:
    """With *wrong label* as the positive class."""
    wrong = (data.labels != data.true_labels)[data.labelled]
    ranking = average_precision_score(wrong, posterior.scores[data.labelled]) if wrong.any() else 0.0
    return precision_recall_f1(posterior.flagged[data.labelled], wrong) | {"average_precision": float(ranking)}


def class_accuracies(predicted: np.ndarray, labels: np.ndarray) -> dict[int, float]:
    """Of the classes that occur among `labels`."""
    sizes, hits = np.bincount(labels), np.bincount(labels, predicted == labels)
    return {int(label): float(hits[label] / sizes[label]) for label in sizes.nonzero()[0]}


def class_counts(data: TrainingData, chosen: np.ndarray | bool = True) -> np.ndarray:
    return np.bincount(data.labels[chosen & data.labelled], minlength=data.classes)


@dataclass(frozen=True)
class Scorer:
    data: TrainingData
    held_out: Inputs | None
    trainer: Trainer
    _known: dict[str, np.ndarray] = field(default_factory=dict)

    def predictions(self) -> np.ndarray:
        """For all held-out images. Those of the last epoch serve the outputs too."""
        assert self.held_out is not None
        key = digest(self.held_out.network.state_dict() | {"shift": self.held_out.classifier.logit_shift})
        if key not in self._known:
            self._known[key] = self.held_out.predictions()
        return self._known[key]

    def observe(self, stage: str, is_last: bool, posterior: LabelPosterior | None) -> dict[str, Any]:
        figures = self._accuracy(quick=not is_last)
        return figures | self._sieve_quality(stage, posterior) if posterior else figures

    def _accuracy(self, *, quick: bool) -> dict[str, Any]:
        if self.held_out is None or self.data.held_out is None:
            return {}
        count, (fewest, most) = len(self.data.held_out.labels), _CURVE_IMAGES
        sample = min(max(round(_CURVE_SHARE * len(self.data)), fewest), most)
        index = torch.linspace(0, count - 1, min(count, sample)).long() if quick else torch.arange(count)
        predicted = self.held_out.predictions(index) if quick else self.predictions()
        # A review mostly finds the mistakes that counted against the model, so its figure has a name of its own.
        labels = self.data.held_out.labels_before_review(self.data.class_names)[index.numpy()]
        by_class = class_accuracies(predicted, labels)
        figures = {"accuracy": float((predicted == labels).mean()), "balanced_accuracy": fmean(by_class.values())}
        named = {self.data.class_names[label]: value for label, value in by_class.items()}
        return figures if quick else figures | {"class_accuracy": named}

    def _sieve_quality(self, stage: str, posterior: LabelPosterior) -> dict[str, float]:
        """`clean_*` take *clean* as the positive class, as the paper's figures do."""
        data, clean, scores = self.data, posterior.clean, posterior.scores
        board, step = self.trainer.board, len(self.trainer.history) + 1
        kept = class_counts(data, clean) / class_counts(data).clip(min=1)
        board.histogram(f"{stage}_kept_by_class/all_classes", kept, step)
        if data.classes <= _MOST_CLASS_CURVES:
            board.scalars(f"{stage}_kept_by_class", dict(zip(data.class_names, kept.tolist(), strict=True)), step)
        labelled = data.labelled
        if data.true_labels is None:
            board.histogram(f"{stage}_scores/all", scores[labelled], step)
            return {}
        right = data.labels == data.true_labels
        board.histogram(f"{stage}_scores/truly_clean", scores[labelled & right], step)
        board.histogram(f"{stage}_scores/truly_corrupted", scores[labelled & ~right], step)
        figures = {f"clean_{name}": value for name, value in precision_recall_f1(clean, labelled & right).items()}
        return figures | {"wrong_label_f1": precision_recall_f1(labelled & ~clean, labelled & ~right)["f1"]}
