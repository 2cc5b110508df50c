"""Stage two, with every label judged again now and then, and with consistency targets that heed the verdict."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Rows
from cores_star.methods.adaptive.examination import examine_session
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session, Verdict
from cores_star.methods.cores.stage_two import Consistency, ConsistencyEpoch

# Fewer images in a pass of their own would spoil BatchNorm's statistics, for the targets and for the exported model.
_FEWEST_IN_A_PASS = 16


@dataclass(frozen=True, kw_only=True)
class _Epoch(ConsistencyEpoch):
    classes: Tensor
    """[images, 2]: the label and its alternative."""
    chances: Tensor


class AdaptiveConsistency(Consistency):
    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict.completed(), weight)
        self.tuning = tuning
        # Frozen features would only get stage one's verdict again.
        reviews = 0 if self.plan.model.frozen else min(self.plan.consistency.reviews, self.epochs)
        self.review_epochs = [math.ceil(self.epochs * number / reviews) - 1 for number in range(1, reviews + 1)]

    def begin_epoch(self, number: int, generator: torch.Generator) -> _Epoch:
        found, labels = self.verdict.details(), self.session.labels
        classes = torch.stack([labels, found["alternatives"]], 1)
        # Without alternatives, the split is another rule's, and its scores are no probabilities.
        known = (classes >= 0) & (found["alternatives"] >= 0)[:, None]
        chances = torch.stack([1 - self.verdict.scores, found["chances"]], 1) * known
        epoch = super().begin_epoch(number, generator)
        return _Epoch(**vars(epoch), classes=classes.clamp(min=0).to(self.device), chances=chances.to(self.device))

    def forward(  # type: ignore[override]
        self, network: nn.Module, clean: Tensor, corrupted: Rows, epoch: _Epoch
    ) -> tuple[Tensor, Tensor, Tensor]:
        if len(corrupted.index) < _FEWEST_IN_A_PASS:
            logits, weak, strong = super().forward(network, clean, corrupted, epoch)
        else:
            with torch.no_grad():  # a pass of its own spares the weak views the backward pass
                weak = network(self.views.weak(corrupted))
            logits, strong = network(torch.cat([clean, self.views.strong(corrupted)])).split([len(clean), len(weak)])
        index = self.on_device(corrupted)[0]
        # Label and alternative get the probability that the verdict gave them; the weak view shares out the rest.
        classes, chances = epoch.classes[index], epoch.chances[index]
        rest = weak.detach().float().softmax(1) * (1 - chances.sum(1, keepdim=True))
        target = rest.scatter_add(1, classes, chances)
        return logits, target.clamp(min=1e-30).log(), strong

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures = super().end_epoch(network, epoch)
        if epoch.number in self.review_epochs:
            # The network no longer trains on rejected labels, so its agreement with one is fresh evidence.
            self.verdict = examine_session(self.session, self.tuning)
        return figures

    def state(self) -> dict[str, Tensor]:
        return super().state() | self.verdict.details()
