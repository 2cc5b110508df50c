"""Stage one, CORES²: at every visit, keep a sample whose score is at most 0, and train on `CE + CR` of the kept."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.engine.objective import Batch, Epoch, Loss
from cores_star.engine.schedules import epochs_in, milestone
from cores_star.engine.tally import Tally
from cores_star.methods.base import LabelledObjective, Session, restored_verdict, verdict_state
from cores_star.methods.cores.losses import cores_loss, cross_entropy, entropy_regulariser
from cores_star.methods.cores.sieve import label_prior, sieve_keep, sieve_scores
from cores_star.settings.plan import SievePlan


def beta_at(epoch: int, sieve: SievePlan) -> float:
    """0 until the ramp's first epoch, `sieve.beta` from its last one on."""
    first = milestone(sieve.ramp_start, sieve.epochs)
    last = epochs_in(sieve.ramp_end, sieve.epochs) - 1
    if epoch < first:
        return 0.0
    return sieve.beta if epoch >= last else sieve.beta * (epoch - first) / (last - first)


@dataclass(frozen=True, kw_only=True)
class SieveEpoch(Epoch):
    beta: float
    prior: Tensor
    sieving: bool
    """False during the warm-up, when every sample is kept."""


class Sieve(LabelledObjective[SieveEpoch]):
    """Another rule overrides `threshold`, `visit` and `epoch_verdict`."""

    name = "sieve"
    threshold = 0.0

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.epochs = self.plan.sieve.epochs
        self.split_epoch = milestone(self.plan.sieve.split_at, self.epochs)
        self.first_sieving_epoch = milestone(self.plan.sieve.start, self.epochs)
        self.verdict = Verdict.from_scores(session.data.labels, np.zeros(len(self.labels), np.float32), self.threshold)
        self.kept = (session.labels != UNLABELLED).float()
        self._trusted = torch.tensor(session.data.trusted, dtype=torch.float32, device=self.device)
        self._visit_kept = Tally(session.runtime, self.labels.shape, self.device)
        self._visit_scores = Tally(session.runtime, self.labels.shape, self.device)

    def begin_epoch(self, number: int, generator: torch.Generator) -> SieveEpoch:
        beta = beta_at(number, self.plan.sieve)
        return SieveEpoch(
            number=number,
            batches=self.shuffled_batches(generator),
            beta=beta,
            prior=self.prior(self.kept),
            sieving=number >= self.first_sieving_epoch,
            loss_scale=1 + beta,  # the authors divide the learning rate by this
        )

    def prior(self, kept: Tensor) -> Tensor:
        prior = label_prior(self.session.labels.clamp(min=0), self.session.classes, kept) ** self.plan.sieve.prior_power
        return (prior / prior.sum().clamp(min=1e-12)).to(self.device)

    def visit(self, logits: Tensor, index: Tensor, real: Tensor, epoch: SieveEpoch) -> Tensor:
        """Record a visit. Returns how much of each sample to keep, from 0 to 1."""
        self._visit_scores.add(index, sieve_scores(logits, self.labels[index]) * real)
        return sieve_keep(logits, self.labels[index]).float()

    def loss(self, network: nn.Module, batch: Batch, epoch: SieveEpoch) -> Loss:
        (rows,) = batch
        index, shares = self.on_device(rows)
        labels, real = self.labels[index], shares > 0
        logits = network(self.views.weak(rows)).float()
        keep = self.visit(logits, index, real, epoch).maximum(self._trusted[index])
        keep = keep * real if epoch.sieving else real.float()
        self._visit_kept.add(index, keep)
        if self.plan.sieve.regulariser == "confidence":
            losses = cores_loss(logits, labels, epoch.prior, epoch.beta, keep, per_sample=True)  # CE + CR
        else:
            losses = (entropy_regulariser(logits, epoch.beta) + cross_entropy(logits, labels)) * keep  # CE + beta H(p)
        total = (losses * shares).sum()
        fit = (cross_entropy(logits.detach(), labels) * keep * shares).sum()
        kept_share = (shares * keep).sum()  # the loss is a mean over the kept samples
        return Loss(total, {"loss_cross_entropy": fit, "loss_regulariser": total - fit}, kept_share)

    def epoch_verdict(self, epoch: SieveEpoch) -> Verdict:
        scores = self._visit_scores.collect().cpu().numpy()
        return Verdict.from_scores(self.session.data.labels, scores, self.threshold)

    def end_epoch(self, network: nn.Module, epoch: SieveEpoch) -> dict[str, float]:
        self.kept = self._visit_kept.collect().cpu()
        self.verdict = self.epoch_verdict(epoch).trusting(self.session.data.trusted)
        return {"beta": epoch.beta, "kept_share": float(self.kept.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return verdict_state(self.verdict) | {"kept": self.kept}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.kept = state["kept"]
        clean = (state["scores"] <= self.threshold) & (self.session.labels != UNLABELLED)  # not stored before version 3
        self.verdict = restored_verdict({"clean": clean} | state, self.session)
