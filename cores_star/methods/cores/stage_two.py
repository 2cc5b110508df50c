"""Stage two, CORES²*: `CE(clean batch) + weight * KL(p(weak view) || p(strong view))` of a corrupted batch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.engine.batching import cut, cycled, stratified
from cores_star.engine.objective import Batch, Epoch, Loss, Rows
from cores_star.methods.base import LabelledObjective, Session, Verdict
from cores_star.methods.cores.losses import consistency_loss, cross_entropy


def corrupted_batch_size(clean_batch: int, corrupted_share: float) -> int:
    """The authors' 80, 160 and 240 beside a clean 320, at noise 0.2, 0.4 and 0.6."""
    return math.ceil(round(1.25 * corrupted_share * clean_batch, 6))


def consistency_weight(corrupted_share: float) -> float:
    """The authors' weights at their three noise rates, joined by straight lines."""
    return float(np.interp(corrupted_share, [0, 0.2, 0.4, 0.6], [0, 0.2, 0.4, 0.9]))


@dataclass(frozen=True, kw_only=True)
class ConsistencyEpoch(Epoch):
    weight: float


class Consistency(LabelledObjective[ConsistencyEpoch]):
    name = "consistency"

    def __init__(self, session: Session, verdict: Verdict, weight: float | None) -> None:
        """Without a `weight`, it follows from the split."""
        super().__init__(session)
        self.epochs, self.optimiser = self.plan.consistency.epochs, self.plan.consistency.optimiser
        self.verdict, self.weight = verdict, weight

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        clean, corrupted = self.verdict.clean.nonzero()[:, 0], (~self.verdict.clean).nonzero()[:, 0]
        share, size = len(corrupted) / len(self.labels), self.plan.consistency.batch_size
        weight = consistency_weight(share) if self.weight is None else self.weight
        parts = [cut(stratified(clean, self.session.labels, generator), size, generator)]
        if len(corrupted) and weight:
            size = corrupted_batch_size(min(size, len(clean)), share)
            parts.append(cut(cycled(corrupted, size * len(parts[0]), generator), size, generator))
        batches = list(zip(*parts, strict=True))
        return ConsistencyEpoch(number=number, batches=batches, weight=weight)

    def forward(
        self, network: nn.Module, clean: Tensor, corrupted: Rows, epoch: ConsistencyEpoch
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the clean batch, the weak views and the strong views, from one pass."""
        inputs = [clean, self.views.weak(corrupted), self.views.strong(corrupted)]
        return network(torch.cat(inputs)).split([len(part) for part in inputs])

    def loss(self, network: nn.Module, batch: Batch, epoch: ConsistencyEpoch) -> Loss:
        index, shares = self.on_device(batch[0])
        inputs = (self.views.strong if self.plan.consistency.strong_clean else self.views.weak)(batch[0])
        if len(batch) == 1:
            logits, consistency = network(inputs), shares.new_zeros(())
        else:
            logits, weak, strong = self.forward(network, inputs, batch[1], epoch)
            consistency = (consistency_loss(weak, strong) * self.on_device(batch[1])[1]).sum()
        fit = (cross_entropy(logits, self.labels[index]) * shares).sum()
        return Loss(fit + epoch.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        return {"weight": epoch.weight, "kept_share": int(self.verdict.clean.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return {"clean": self.verdict.clean, "scores": self.verdict.scores}
