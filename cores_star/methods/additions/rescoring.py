"""The sieve, carried on through stage two: now and then the teacher scores every label, and the split is redrawn."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.engine.evaluation import stack_of
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.class_sizes import aligning_shift, estimate_class_sizes
from cores_star.methods.additions.class_thresholds import kept_limits, kept_within
from cores_star.methods.additions.targets import label_counts, label_log_likelihoods, target_logits
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Partition
from cores_star.settings.presets import USUAL_TOLERANCE
from cores_star.store.stacks import Stack, chunks

_NEWEST_SHARE = 0.4  # of the running mean of the margins; the rest is from before the network had memorised as much
_MOST_ALIGNED_CELLS = 2**23  # the alignment is measured on a sample of a larger set


def rescoring_epochs(epochs: int, times: int) -> list[int]:
    """After which the labels are re-scored, evenly spread and ending with the last."""
    times = min(times, epochs)
    return [math.ceil(epochs * number / times) - 1 for number in range(1, times + 1)]


def margins(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best other class leads the label. Below 0, the label leads."""
    return logits.scatter(1, labels[:, None], -torch.inf).amax(1) - logits.gather(1, labels[:, None])[:, 0]


@dataclass(frozen=True, kw_only=True)
class _Scoring:
    margins: Tensor
    """The running mean. Empty before the first re-scoring."""
    shift: Tensor
    target_shift: Tensor
    """What aligns the logits, and what aligns the sharpened ones."""
    log_likelihoods: Tensor


class Rescored(Partition):
    """A label is kept unless another class leads it clearly.

    An underfitted network leads by little, so the sieve is wide while rejections would cost more than they save. It
    tightens by itself as the network grows surer.
    """

    def __init__(self, session: Session, split: LabelPosterior) -> None:
        super().__init__(session, split)
        self.settings, self.device = session.plan.consistency, session.views.device
        self.labels = session.labels.to(self.device)
        self.sizes = estimate_class_sizes(split, session.classes)
        # A wide tolerance is for a network that underfits, and would be undone by strict limits.
        self.limits = kept_limits(split, self.sizes, USUAL_TOLERANCE / max(self.settings.tolerance, USUAL_TOLERANCE))
        self.epochs = rescoring_epochs(self.settings.epochs, self.settings.reviews)
        self.scoring = _Scoring(
            margins=torch.zeros(0),
            shift=torch.zeros(session.classes),
            target_shift=torch.zeros(session.classes),
            log_likelihoods=label_log_likelihoods(label_counts(split, session.classes)),
        )
        self.target_shift = self.scoring.target_shift.to(self.device, copy=True)
        self.log_likelihoods = self.scoring.log_likelihoods.to(self.device, copy=True)

    def _take(self, scoring: _Scoring) -> None:
        """In place, since a captured step reads them."""
        self.scoring = scoring
        self.target_shift.copy_(scoring.target_shift)
        self.log_likelihoods.copy_(scoring.log_likelihoods)

    def target_logits(self, weak_logits: Tensor, index: Tensor) -> Tensor:
        evidence = self.settings.label_weight * self.log_likelihoods[self.labels[index]]
        return target_logits(weak_logits, self.settings.temperature, self.target_shift, evidence)

    def after_epoch(self, epoch: int) -> None:
        if epoch in self.epochs:
            self.rescore()

    def rescore(self) -> None:
        session, network = self.session, self.session.network.eval()
        with session.runtime.accelerator.autocast():
            logits = stack_of(lambda batch, _: network(batch).float(), session.views, session.runtime)
        clean, scoring = session.runtime.on_main(lambda: self._score(logits))
        self.posterior = LabelPosterior(labels=session.data.labels, clean=clean.numpy(), scores=scoring.margins.numpy())
        self._take(scoring)

    def _score(self, logits: Stack) -> tuple[Tensor, _Scoring]:
        """All that has a number for each image and class is computed on the device."""
        data, labels = self.session.data, self.labels.clamp(min=0)
        labelled, (shift, target_shift) = torch.from_numpy(data.labelled), self._alignment(logits)

        def aligned(rows: slice) -> Tensor:
            return torch.as_tensor(logits[rows]).to(self.device) + shift.to(self.device)

        newest = torch.cat([margins(aligned(rows), labels[rows]) for rows in chunks(logits)]).cpu() * labelled
        earlier = self.scoring.margins
        running = earlier.lerp(newest, _NEWEST_SHARE) if len(earlier) else newest
        clean = torch.zeros_like(labelled)
        clean[labelled] = self._kept(running[labelled], self.session.labels[labelled])
        clean |= torch.tensor(data.trusted)

        counts, is_clean = torch.zeros(data.classes, data.classes, device=self.device), clean[:, None].to(self.device)
        for rows in chunks(logits):
            classes = torch.where(is_clean[rows], F.one_hot(labels[rows], data.classes), aligned(rows).softmax(1))
            counts.index_add_(0, labels[rows], classes * (self.labels[rows, None] >= 0))
        likelihoods = label_log_likelihoods(counts.cpu())
        return clean, _Scoring(margins=running, shift=shift, target_shift=target_shift, log_likelihoods=likelihoods)

    def _alignment(self, logits: Stack) -> tuple[Tensor, Tensor]:
        """By the labelled images alone, since the others may come in other proportions."""
        if not self.settings.aligned:
            return torch.zeros(logits.shape[1]), torch.zeros(logits.shape[1])
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.session.data.labelled))
        sample = torch.as_tensor(logits[np.sort(rows[: _MOST_ALIGNED_CELLS // logits.shape[1]])])
        sample = sample.to(self.device) if self.device.type == "cuda" else sample  # a Mac's GPU has no float64
        shift, target_shift = (aligning_shift(sample / scale, self.sizes) for scale in (1, self.settings.temperature))
        return shift.cpu(), target_shift.cpu()

    def _kept(self, scores: Tensor, labels: Tensor) -> Tensor:
        if not self.session.plan.sieve.class_thresholds:
            return scores <= max(self.settings.tolerance, float(scores.min()))  # an epoch needs some clean image
        return kept_within(scores, labels, self.settings.tolerance, *self.limits)

    def logit_shift(self) -> Tensor:
        return self.scoring.shift

    def state(self) -> dict[str, Tensor]:
        return super().state() | vars(self.scoring)

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        # Earlier versions stored none of it.
        self._take(_Scoring(**{name: state.get(name, value) for name, value in vars(self.scoring).items()}))
