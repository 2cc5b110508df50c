"""What the three objectives share: the views, the given labels and their frequencies."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cores_star.class_means import ClassMeans
from cores_star.data.dataset import UNLABELLED
from cores_star.engine.objective import Objective, Rows
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.posterior import NoiseModel
from cores_star.settings.config import Config
from cores_star.verdict import Occasion, adaptive_scores


class LabelledObjective(Objective):
    def __init__(self, config: Config, views: Views, labels: np.ndarray, classes: int, runtime: Runtime) -> None:
        self.config, self.views, self.classes, self.runtime = config, views, classes, runtime
        self.device = views.device
        self.adaptive = config.sieve.rule == "adaptive"
        self.host_labels = torch.from_numpy(labels)
        self.labels = self.host_labels.to(self.device)
        self.labelled = (self.host_labels != UNLABELLED).nonzero()[:, 0]

    def on_device(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The rows' indices, and each one's share of the batch mean."""
        return rows.index.to(self.device, non_blocking=True), (rows.real / rows.total).to(
            self.device, non_blocking=True
        )

    @cached_property
    def class_means(self) -> ClassMeans:
        return ClassMeans(self.views.plain(self.labelled))

    def judge_labels(self, average: Tensor, occasion: Occasion) -> tuple[Tensor, NoiseModel]:
        """The adaptive rule's scores. On frozen features, a second opinion is first blended into `average`."""
        if self.config.model.frozen:
            average[self.labelled] = self.class_means.blend(average[self.labelled], self.labels[self.labelled])
        scores, noise = adaptive_scores(average, self.labels, occasion)
        share = self.runtime.share  # rounding can differ between devices
        return share(scores), NoiseModel(share(noise.transition.contiguous()), share(noise.prior), share(noise.scale))

    def log_frequencies(self, kept: Tensor) -> Tensor:
        """Of the labels, with each sample counted by its entry in `kept`."""
        counts = self.host_labels.clamp(min=0).bincount(kept.float(), self.classes) + 1
        return (counts / counts.sum()).log().to(self.device)
