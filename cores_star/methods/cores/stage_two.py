"""Stage two, CORES²*: `CE(clean batch) + weight * KL(p(weak view) || p(strong view))` of a corrupted batch."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.common.verdict import Verdict
from cores_star.engine.batching import cut, cycled, stratified
from cores_star.engine.objective import Batch, Epoch, Loss, Rows
from cores_star.methods.base import LabelledObjective, Session, restored_verdict, verdict_state
from cores_star.methods.cores.losses import cross_entropy, divergence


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
    """Another rule overrides `forward`, `log_targets` and `clean_losses`."""

    name = "consistency"

    def __init__(self, session: Session, verdict: Verdict, weight: float | None) -> None:
        """Without a `weight`, it follows from the split."""
        super().__init__(session)
        self.epochs, self.optimiser = self.plan.consistency.epochs, self.plan.consistency.optimiser
        self.verdict, self.weight = verdict, weight

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        is_clean = torch.from_numpy(self.verdict.clean)
        clean, corrupted = is_clean.nonzero()[:, 0], (~is_clean).nonzero()[:, 0]
        share, size = len(corrupted) / len(self.labels), self.plan.consistency.batch_size
        weight = consistency_weight(share) if self.weight is None else self.weight
        parts = [cut(stratified(clean, self.session.labels, generator), size, generator)]
        if len(corrupted) and weight:
            size = corrupted_batch_size(min(size, len(clean)), share)
            parts.append(cut(cycled(corrupted, size * len(parts[0]), generator), size, generator))
        batches = list(zip(*parts, strict=True))
        return ConsistencyEpoch(number=number, batches=batches, weight=weight)

    def forward(self, network: nn.Module, clean: Tensor, corrupted: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """Logits of the clean batch, the weak views and the strong views, from one pass."""
        inputs = [clean, self.views.weak(corrupted), self.views.strong(corrupted)]
        return network(torch.cat(inputs)).split([len(part) for part in inputs])

    def log_targets(self, weak_logits: Tensor, index: Tensor, epoch: ConsistencyEpoch) -> Tensor:
        """What the strong views are drawn to: `log p(weak view)`."""
        return weak_logits.log_softmax(1)

    def clean_losses(self, logits: Tensor, index: Tensor, epoch: ConsistencyEpoch) -> Tensor:
        """`-log p_y`."""
        return cross_entropy(logits, self.labels[index])

    def loss(self, network: nn.Module, batch: Batch, epoch: ConsistencyEpoch) -> Loss:
        clean, corrupted = batch[0], batch[1] if len(batch) > 1 else None
        index, shares = self.on_device(clean)
        inputs = self.views.strong(clean) if self.plan.consistency.strong_clean else self.views.weak(clean)
        if corrupted is None:
            logits, consistency = network(inputs), shares.new_zeros(())
        else:
            logits, weak, strong = self.forward(network, inputs, corrupted)
            corrupted_index, corrupted_shares = self.on_device(corrupted)
            targets = self.log_targets(weak.detach().float(), corrupted_index, epoch)
            consistency = (divergence(targets, strong) * corrupted_shares).sum()  # KL(target || p(strong view))
        fit = (self.clean_losses(logits, index, epoch) * shares).sum()
        return Loss(fit + epoch.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        return {"weight": epoch.weight, "kept_share": int(self.verdict.clean.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return verdict_state(self.verdict)

    def restore(self, state: dict[str, Tensor]) -> None:
        self.verdict = restored_verdict(state, self.session)
