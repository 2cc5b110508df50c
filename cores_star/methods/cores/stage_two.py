"""Stage two, CORES²*: `CE(clean batch) + weight * KL(p(weak view) || p(strong view))` of a corrupted batch."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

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


def one_pass(network: nn.Module, *inputs: Tensor) -> list[Tensor]:
    """The logits of each. They share BatchNorm's statistics."""
    return list(network(torch.cat(inputs)).split([len(part) for part in inputs]))


@dataclass(frozen=True, kw_only=True)
class ConsistencyEpoch(Epoch):
    weight: float


class Outputs(NamedTuple):
    clean_logits: Tensor
    strong_logits: Tensor
    log_targets: Tensor
    """Of the corrupted batch."""


class Consistency(LabelledObjective[ConsistencyEpoch]):
    """Another rule overrides `forward`."""

    name = "consistency"

    def __init__(self, session: Session, verdict: Verdict, weight: float | None) -> None:
        """Without a `weight`, it follows from the split."""
        super().__init__(session)
        self.epochs, self.optimiser = self.plan.consistency.epochs, self.plan.consistency.optimiser
        self.verdict, self.weight = verdict, weight
        self.is_strong = (self.plan.consistency.strong_clean, True)  # the trained views of a batch's two parts

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        kept = torch.from_numpy(self.verdict.clean)
        clean, corrupted = kept.nonzero()[:, 0], torch.from_numpy(self.corrupted_part(number)).nonzero()[:, 0]
        share, size = len(corrupted) / len(kept), self.plan.consistency.batch_size
        weight = consistency_weight(share) if self.weight is None else self.weight
        parts = [cut(stratified(clean, self.session.labels, generator), size, generator)]
        if len(corrupted) and weight:
            size = self.corrupted_size(min(size, len(clean)), share)
            parts.append(cut(cycled(corrupted, size * len(parts[0]), generator), size, generator))
        batches = list(zip(*parts, strict=True))
        return ConsistencyEpoch(number=number, batches=batches, weight=weight)

    def corrupted_part(self, epoch: int) -> np.ndarray:
        """A mask of the images that consistency trains on."""
        return ~self.verdict.clean

    def corrupted_size(self, clean_batch: int, share: float) -> int:
        return corrupted_batch_size(clean_batch, share)

    def look_ahead(self, shards: list[Batch]) -> None:
        self.views.prepare_strong([rows for shard in shards for rows in compress(shard, self.is_strong)])

    def trained_views(self, *parts: Rows) -> list[Tensor]:
        """Of the clean part, and of the corrupted part if there is one."""
        kinds = (self.views.strong if strong else self.views.weak for strong in self.is_strong)
        return [kind(rows) for kind, rows in zip(kinds, parts, strict=False)]

    def forward(self, network: nn.Module, clean: Rows, corrupted: Rows, epoch: ConsistencyEpoch) -> Outputs:
        """The strong views are drawn to `p(weak view)`."""
        logits, strong, weak = one_pass(network, *self.trained_views(clean, corrupted), self.views.weak(corrupted))
        return Outputs(logits, strong, weak.detach().float().log_softmax(1))

    def loss(self, network: nn.Module, batch: Batch, epoch: ConsistencyEpoch) -> Loss:
        clean, corrupted = batch[0], batch[1] if len(batch) > 1 else None
        index, shares = self.on_device(clean)
        if corrupted is None:
            logits, consistency = network(*self.trained_views(clean)), shares.new_zeros(())
        else:
            logits, strong, log_targets = self.forward(network, clean, corrupted, epoch)
            # KL(target || p(strong view))
            consistency = (divergence(log_targets, strong) * self.on_device(corrupted)[1]).sum()
        fit = (cross_entropy(logits, self.labels[index]) * shares).sum()
        return Loss(fit + epoch.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        return {"weight": epoch.weight, "kept_share": int(self.verdict.clean.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return verdict_state(self.verdict)

    def restore(self, state: dict[str, Tensor]) -> None:
        self.verdict = restored_verdict(state, self.session)
