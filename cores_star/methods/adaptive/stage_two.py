"""Stage two, with every label judged again now and then, and with consistency targets that heed the label."""

import math

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Rows
from cores_star.methods.adaptive.cooling import cool_head
from cores_star.methods.adaptive.scores import THRESHOLD, Examiner, Occasion
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session, Verdict
from cores_star.methods.cores.stage_two import Consistency, ConsistencyEpoch


class AdaptiveConsistency(Consistency):
    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict, weight)
        self.tuning, self.examine, classes = tuning, Examiner(session, tuning), session.classes
        reviews = min(self.plan.consistency.reviews, self.epochs)
        self.review_epochs = [math.ceil(self.epochs * number / reviews) - 1 for number in range(1, reviews + 1)]
        # log_transition[y, k] is log P(label y | class k). Its last row, for unlabelled images, says nothing.
        self.log_transition = torch.zeros(classes + 1, classes, device=self.device)
        self.average = torch.zeros(len(self.labels) if reviews else 0, classes, device=self.device)
        self.verdict = Verdict(self.verdict.clean, self.verdict.scores, self.average if reviews else None)

    def take_over(self, network: nn.Module) -> None:
        """Stage one's logits steady the first review, which comes at a high learning rate."""
        logits = self.session.logits()
        factor = cool_head(network, logits, self.tuning.widest_margin)
        if self.review_epochs:
            self._review(factor * logits, "review")

    def forward(self, network: nn.Module, clean: Tensor, corrupted: Rows) -> tuple[Tensor, Tensor, Tensor]:
        if len(corrupted.index) < self.tuning.fewest_in_a_pass:
            logits, weak, strong = super().forward(network, clean, corrupted)
        else:
            with torch.no_grad():  # a pass of its own spares the weak views the backward pass
                weak = network(self.views.weak(corrupted))
            logits, strong = network(torch.cat([clean, self.views.strong(corrupted)])).split([len(clean), len(weak)])
        weak = weak.detach().float()
        sharpened = (1 + weak.softmax(1).amax(1, keepdim=True) ** self.tuning.sharpening_power) * weak
        evidence = self.log_transition[self.labels[self.on_device(corrupted)[0]]]
        return logits, sharpened + evidence * self.tuning.label_evidence, strong

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures = super().end_epoch(network, epoch)
        if epoch.number in self.review_epochs:
            # The network no longer trains on rejected labels, so its agreement with one is fresh evidence.
            scores = self._review(self.session.logits(), "final" if epoch.number == self.epochs - 1 else "review")
            self.verdict = Verdict.from_scores(scores, self.session.labels, THRESHOLD, self.average)
        return figures

    def _review(self, logits: Tensor, occasion: Occasion) -> Tensor:
        average = self.average.lerp(logits, self.tuning.review_novelty if self.average.any() else 1.0)
        average, scores, noise = self.examine(average, occasion)
        self.average.copy_(average)
        self.log_transition[:-1] = noise.transition.log().T
        return scores

    def logit_shift(self) -> Tensor:
        return self.session.log_frequencies(self.verdict.clean) * self.tuning.frequencies

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"average": self.average, "log_transition": self.log_transition}
