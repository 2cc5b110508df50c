"""Stage two, CORES²*: `CE(clean batch) + weight * KL(p(weak view) || p(strong view))` of a corrupted batch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.engine.average import WeightAverage
from cores_star.engine.batching import cut, cycled, stratified
from cores_star.engine.objective import Epoch, Loss, Samples, View
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import LabelledObjective, Session, posterior_state, restored_posterior
from cores_star.methods.cores.losses import consistency_loss, cross_entropy
from cores_star.settings.fine_tuning_budget import unlabelled_per_labelled


def corrupted_batch_size(clean_batch: int, corrupted_share: float) -> int:
    """The authors' 80, 160 and 240 beside a clean 320, at noise 0.2, 0.4 and 0.6."""
    return math.ceil(round(1.25 * corrupted_share * clean_batch, 6))


def consistency_weight(corrupted_share: float) -> float:
    """The authors' weights at their three noise rates, joined by straight lines."""
    return float(np.interp(corrupted_share, [0, 0.2, 0.4, 0.6], [0, 0.2, 0.4, 0.9]))


class Partition:
    """Which images are clean, and what the others learn. In the paper the split stays, and the weak view teaches."""

    def __init__(self, session: Session, split: LabelPosterior) -> None:
        self.session, self.split, self.posterior = session, split, split

    def corrupted(self, epoch: int) -> np.ndarray:
        """A mask of the images that the consistency loss trains on."""
        return ~self.posterior.clean

    def target_logits(self, weak_logits: Tensor, index: Tensor) -> Tensor:
        """Of the corrupted images in `index`, which is on the device."""
        return weak_logits

    def after_epoch(self, epoch: int) -> None:
        """The network is in eval mode, and has the averaged weights if there are any."""

    def logit_shift(self) -> Tensor:
        return torch.zeros(())

    def state(self) -> dict[str, Tensor]:
        return posterior_state(self.posterior)

    def restore(self, state: dict[str, Tensor]) -> None:
        self.posterior = restored_posterior(state, self.session)


@dataclass(frozen=True, kw_only=True)
class ConsistencyEpoch(Epoch):
    weight: float


class Consistency(LabelledObjective[ConsistencyEpoch]):
    name = "consistency"
    can_be_captured = True

    def __init__(self, session: Session, partition: Partition, weight: float | None) -> None:
        """Without a `weight`, it follows from the corrupted share."""
        super().__init__(session)
        self.epochs, self.optimiser = self.plan.consistency.epochs, self.plan.consistency.optimiser
        self.partition, self.weight = partition, weight
        self.average = WeightAverage(session.network, self.optimiser.average)
        self.split_share = float((~partition.split.clean).mean())

    def views_of(self, part: int) -> tuple[View, ...]:
        of_clean = self.views.strong if self.plan.consistency.strong_clean else self.views.weak
        return ((of_clean,), (self.views.weak, self.views.strong))[part]

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: ConsistencyEpoch) -> Loss:
        clean, corrupted = batch[0], batch[1] if len(batch) > 1 else None
        (clean_views,) = clean.views
        if corrupted is None:
            clean_logits, consistency = network(clean_views), clean_views.new_zeros(())
        else:
            weak_views, strong_views = corrupted.views
            if (teacher := self.average.network) is None:
                clean_logits, strong_logits, weak_logits = _one_pass(network, clean_views, strong_views, weak_views)
            else:
                clean_logits, strong_logits = _one_pass(network, clean_views, strong_views)
                with torch.no_grad(), self.session.runtime.accelerator.autocast():
                    weak_logits = teacher(weak_views)
            targets = self.partition.target_logits(weak_logits.float(), corrupted.indices)
            consistency = (consistency_loss(targets, strong_logits) * corrupted.shares).sum()
        fit = (cross_entropy(clean_logits, self.labels[clean.indices]) * clean.shares).sum()
        return Loss(fit + epoch.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        """An epoch is one pass over the clean part."""
        masks = self.partition.posterior.clean, self.partition.corrupted(number)
        clean, corrupted = (torch.from_numpy(mask).nonzero()[:, 0] for mask in masks)
        share, size = len(corrupted) / len(self.labels), self.plan.consistency.batch_size
        weight = consistency_weight(share) if self.weight is None else self.weight
        parts = [cut(stratified(clean, self.session.labels, generator), size, generator)]
        if len(corrupted) and weight:
            size = min(size, len(clean))
            # The paper has no unlabelled images, and a batch of its size would hardly see a large number of them.
            unlabelled = unlabelled_per_labelled(len(self.labelled), len(self.labels) - len(self.labelled))
            # A captured step has one shape, so there the size follows the split. The weight follows re-scoring.
            sized_for = self.split_share if self.plan.capture else share
            size = max(corrupted_batch_size(size, sized_for), math.ceil(size * unlabelled), 1)
            parts.append(cut(cycled(corrupted, size * len(parts[0]), generator), size, generator))
        return ConsistencyEpoch(number=number, batches=list(zip(*parts, strict=True)), weight=float(weight))

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        kept_share = int(self.partition.posterior.clean.sum()) / len(self.labelled)
        self.partition.after_epoch(epoch.number)
        return {"weight": epoch.weight, "kept_share": kept_share}

    def weight_average(self, network: nn.Module) -> WeightAverage:
        return self.average

    def logit_shift(self) -> Tensor:
        return self.partition.logit_shift()

    def state(self) -> dict[str, Tensor]:
        return self.partition.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        self.partition.restore(state)


def _one_pass(network: nn.Module, *inputs: Tensor) -> list[Tensor]:
    """The logits of each. They share BatchNorm's statistics."""
    return list(network(torch.cat(inputs)).split([len(part) for part in inputs]))
