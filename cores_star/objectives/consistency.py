"""Stage two: cross-entropy on the clean samples, weak-to-strong consistency on the others."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.engine.evaluation import logits_of
from cores_star.engine.objective import Batch, Loss, Rows
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.losses import consistency_loss, cross_entropy
from cores_star.models.cooling import cool_head
from cores_star.objectives.base import LabelledObjective
from cores_star.objectives.batching import cut, cycled, stratified
from cores_star.settings.config import Config
from cores_star.verdict import Occasion, Verdict

_REVIEW_NOVELTY = 0.5
# Fewer images in a pass of their own would spoil BatchNorm's statistics, for the targets and for the exported model.
_FEWEST_IN_A_PASS = 16


def corrupted_batch_size(clean_batch: int, corrupted_share: float) -> int:
    """The authors' 80, 160 and 240 beside a clean 320, at noise 0.2, 0.4 and 0.6."""
    return math.ceil(round(1.25 * corrupted_share * clean_batch, 6))


def consistency_weight(corrupted_share: float) -> float:
    """The authors' weights at their three noise rates, joined by straight lines."""
    return float(np.interp(corrupted_share, [0, 0.2, 0.4, 0.6], [0, 0.2, 0.4, 0.9]))


def sharpened(logits: Tensor) -> Tensor:
    """Sharper where the prediction is sure, which keeps a wrong label from pulling it over, step by step."""
    return (1 + logits.softmax(1).amax(1, keepdim=True) ** 4) * logits


class Consistency(LabelledObjective):
    name = "consistency"

    def __init__(
        self, config: Config, views: Views, labels: np.ndarray, classes: int, runtime: Runtime, verdict: Verdict
    ) -> None:
        super().__init__(config, views, labels, classes, runtime)
        self.verdict = Verdict(verdict.clean.clone(), verdict.scores.clone())
        reviews = min(config.consistency.reviews, self.epochs) if self.adaptive else 0
        self.review_epochs = [math.ceil(self.epochs * number / reviews) - 1 for number in range(1, reviews + 1)]
        # log_transition[y, k] is log P(label y | class k). Its last row, for unlabelled images, says nothing.
        self.log_transition = torch.zeros(classes + 1, classes, device=self.device)
        self.average = torch.zeros(len(labels) if reviews else 0, classes, device=self.device)

    @property
    def epochs(self) -> int:
        assert self.config.consistency.epochs is not None
        return self.config.consistency.epochs

    def take_over(self, network: nn.Module) -> None:
        """Start from stage one's network. Its logits steady the first review, which comes at a high learning rate."""
        logits = logits_of(network, self.views, self.classes, self.runtime)
        factor = cool_head(network, logits)
        if self.review_epochs:
            self._review(factor * logits, "review")

    def batches(self, epoch: int, generator: torch.Generator) -> list[Batch]:
        settings = self.config.consistency
        assert settings.batch_size is not None
        clean, corrupted = self.verdict.clean.nonzero()[:, 0], (~self.verdict.clean).nonzero()[:, 0]
        share = len(corrupted) / len(self.labels)
        self.weight = consistency_weight(share) if settings.weight is None else settings.weight
        if self.config.method == "clean-only":
            self.weight = 0.0
        self._adjustment = self.logit_shift()
        clean_batches = cut(stratified(clean, self.host_labels, generator), settings.batch_size, generator)
        if not (len(corrupted) and self.weight):
            return [(rows,) for rows in clean_batches]
        size = corrupted_batch_size(min(settings.batch_size, len(clean)), share)
        corrupted_batches = cut(cycled(corrupted, size * len(clean_batches), generator), size, generator)
        return list(zip(clean_batches, corrupted_batches, strict=True))

    def loss(self, network: nn.Module, batch: Batch) -> Loss:
        clean = batch[0]
        index, shares = self.on_device(clean)
        inputs = self.views.strong(clean) if self.config.consistency.strong_clean else self.views.weak(clean)
        if len(batch) == 1:
            logits, consistency = network(inputs), shares.new_zeros(())
        else:
            logits, consistency = self._with_consistency(network, inputs, batch[1])
        fit = (cross_entropy(logits + self._adjustment, self.labels[index]) * shares).sum()
        return Loss(fit + self.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})

    def _with_consistency(self, network: nn.Module, inputs: Tensor, corrupted: Rows) -> tuple[Tensor, Tensor]:
        weak, strong = self.views.weak(corrupted), self.views.strong(corrupted)
        index, shares = self.on_device(corrupted)
        if self.adaptive and len(weak) >= _FEWEST_IN_A_PASS:
            with torch.no_grad():  # a pass of its own spares the weak views the backward pass
                target = network(weak)
            logits, predicted = network(torch.cat([inputs, strong])).split([len(inputs), len(strong)])
        else:
            logits, target, predicted = network(torch.cat([inputs, weak, strong])).split(
                [len(inputs), len(weak), len(strong)]
            )
        if self.adaptive:
            target = sharpened(target.detach().float()) + self._label_evidence(index)
        return logits, (consistency_loss(target, predicted) * shares).sum()

    def _label_evidence(self, index: Tensor) -> Tensor:
        """Lets the label tip a prediction that is unsure."""
        return self.log_transition[self.labels[index]]

    def end_epoch(self, epoch: int, network: nn.Module) -> dict[str, float]:
        figures = {"weight": self.weight, "kept_share": int(self.verdict.clean.sum()) / len(self.labelled)}
        if epoch in self.review_epochs:
            # The network no longer trains on rejected labels, so its agreement with one is fresh evidence.
            logits = logits_of(network, self.views, self.classes, self.runtime)
            scores = self._review(logits, "final" if epoch == self.epochs - 1 else "review")
            self.verdict = Verdict.from_scores(scores, self.host_labels, "adaptive")
        return figures

    def _review(self, logits: Tensor, occasion: Occasion) -> Tensor:
        self.average.lerp_(logits, _REVIEW_NOVELTY if self.average.any() else 1.0)
        scores, noise = self.judge_labels(self.average, occasion)
        self.log_transition[:-1] = noise.transition.log().T
        return scores

    def logit_shift(self) -> Tensor:
        return self.log_frequencies(self.verdict.clean) * self.adaptive

    def state(self) -> dict[str, Tensor]:
        return {
            "clean": self.verdict.clean,
            "scores": self.verdict.scores,
            "average": self.average,
            "log_transition": self.log_transition,
        }
