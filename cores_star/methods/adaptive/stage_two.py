"""Stage two, with every label re-scored now and then, and with consistency targets that heed the verdict."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from augment.transfer import to_device
from cores_star.common.verdict import Verdict
from cores_star.engine.objective import Rows
from cores_star.methods.adaptive.examination import review
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency, ConsistencyEpoch, Outputs, one_pass
from cores_star.methods.targets import SoftLabels, targets
from cores_star.settings.thawing import unlabelled_per_labelled

# Fewer images in a pass of their own would spoil BatchNorm's statistics, for the targets and for the exported model.
_FEWEST_IN_A_PASS = 16
# A network learns little from its own opinion, however sure. So an ambiguous label keeps at least half of its say.
_MOST_EVIDENCE = 0.5


@dataclass(frozen=True, kw_only=True)
class SoftEpoch(ConsistencyEpoch):
    classes: Tensor
    probabilities: Tensor
    """Every image's soft label."""


def review_epochs(epochs: int, reviews: int, *, thawed: bool) -> list[int]:
    """After which the labels are re-scored. A `thawed` backbone's pass is dear, so each leaves epochs that profit."""
    times = min(reviews, epochs)
    parts = times + 1 if thawed else times
    return [math.ceil(epochs * number / parts) - 1 for number in range(1, times + 1)]


class Reviewed(Consistency):
    """The corrupted part learns soft labels. Its subclasses are the choices of `--consistency.targets`."""

    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict, weight)
        self.tuning, self.split = tuning, verdict
        # Frozen features would only get stage one's verdict again.
        reviews = 0 if session.inputs.is_linear else self.plan.consistency.reviews
        self.rescoring_epochs = review_epochs(self.epochs, reviews, thawed=not session.inputs.in_sample)

    def soft_labels(self) -> SoftLabels:
        return targets(self.verdict)

    def begin_epoch(self, number: int, generator: torch.Generator) -> SoftEpoch:
        classes, probabilities = (part.to(self.device) for part in self.soft_labels())
        return SoftEpoch(**vars(super().begin_epoch(number, generator)), classes=classes, probabilities=probabilities)

    def forward(self, network: nn.Module, clean: Rows, corrupted: Rows, epoch: SoftEpoch) -> Outputs:  # type: ignore[override]
        logits, strong = one_pass(network, *self.trained_views(clean, corrupted))
        return Outputs(logits, strong, _log(self.dense_targets(corrupted, epoch)))

    def dense_targets(self, rows: Rows, epoch: SoftEpoch) -> Tensor:
        index = to_device(rows.index, self.device)
        empty = epoch.probabilities.new_zeros(len(index), self.session.classes)
        return empty.scatter_add(1, epoch.classes[index], epoch.probabilities[index])

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures = super().end_epoch(network, epoch)
        if epoch.number in self.rescoring_epochs:
            is_last = epoch.number == self.rescoring_epochs[-1]
            # The network has improved, and owes less to the rejected labels.
            self.verdict = _no_surer_than(self.split, review(self.session, self.tuning, with_range=is_last))
        return figures


class Relabelling(Reviewed):
    """For runs too short for consistency to pay. Both parts get the same kind of view, and there is no other pass."""

    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict, weight, tuning)
        self.is_strong = (self.plan.consistency.strong_clean,) * 2

    def soft_labels(self) -> SoftLabels:
        return targets(self.verdict, _MOST_EVIDENCE)


class WeakView(Reviewed):
    """A weak view shares out what the soft labels leave open."""

    def beside_weak_views(self, network: nn.Module, corrupted: Rows, *trained: Tensor) -> list[Tensor]:
        """The logits of each of the `trained` views, and then of the weak ones, which carry no gradient."""
        weak_views = self.views.weak(corrupted)
        # By the whole batch, so that every process makes the same number of passes.
        if corrupted.total // corrupted.shards < _FEWEST_IN_A_PASS:
            *logits, weak = one_pass(network, *trained, weak_views)
        else:
            with torch.no_grad():  # a pass of its own spares the weak views the backward pass
                weak = network(weak_views)
            logits = one_pass(network, *trained)
        return [*logits, weak.detach().float()]

    def forward(self, network: nn.Module, clean: Rows, corrupted: Rows, epoch: SoftEpoch) -> Outputs:  # type: ignore[override]
        logits, strong, weak = self.beside_weak_views(network, corrupted, *self.trained_views(clean, corrupted))
        return Outputs(logits, strong, self.log_targets(self.dense_targets(corrupted, epoch), weak.softmax(1)))

    def log_targets(self, known: Tensor, weak: Tensor) -> Tensor:
        left_open = 1 - known.sum(1, keepdim=True)
        return _log(known + left_open * weak)


class Blend(WeakView):
    """For a thawed backbone. It soon knows better than the frozen features' verdict, and should not just copy that."""

    def log_targets(self, known: Tensor, weak: Tensor) -> Tensor:
        """The mean of the two opinions, squared to sharpen it."""
        return (2 * _log(super().log_targets(known, weak).exp() + weak)).log_softmax(1)

    def corrupted_part(self, epoch: int) -> np.ndarray:
        """Rejected labels wait for the first review, which would otherwise echo the suggestions learnt for them."""
        waiting = epoch <= min(self.rescoring_epochs, default=-1)
        return super().corrupted_part(epoch) & ~(self.split.labelled & waiting)

    def corrupted_size(self, clean_batch: int, share: float) -> int:
        """At the paper's size, it would hardly see a large unlabelled part."""
        ratio = unlabelled_per_labelled(int(self.split.labelled.sum()), int((~self.split.labelled).sum()))
        return max(super().corrupted_size(clean_batch, share), math.ceil(clean_batch * ratio))


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp(min=1e-30).log()


def _no_surer_than(split: Verdict, verdict: Verdict) -> Verdict:
    """A network that was trained on the split bears it out, right or wrong. So the split's range still holds."""
    if split.noise_rate_range is None or verdict.noise_rate_range is None:
        return verdict
    limits = np.concatenate([split.noise_rate_range, verdict.noise_rate_range])
    return replace(verdict, noise_rate_range=np.array([limits.min(), limits.max()]))
