"""Stage one, CORES²: at every visit, keep a sample whose score is at most 0, and train on `CE + CR` of the kept."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cores_star.data.dataset import UNLABELLED
from cores_star.engine.objective import Batch, Epoch, Loss
from cores_star.engine.schedules import milestone
from cores_star.engine.tally import Tally
from cores_star.methods.base import LabelledObjective, Session, Verdict
from cores_star.methods.cores.losses import cores_loss, cross_entropy, entropy_regulariser
from cores_star.methods.cores.sieve import label_prior, sieve_keep, sieve_scores
from cores_star.settings.plan import SievePlan


def beta_at(epoch: int, sieve: SievePlan) -> float:
    """0 until the ramp's first epoch, `sieve.beta` from its last one on."""
    first = milestone(sieve.ramp_start, sieve.epochs)
    last = int(sieve.ramp_end * sieve.epochs + 0.5) - 1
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
    """Another rule overrides `visit`, `epoch_scores` and `verdict`."""

    name = "sieve"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.epochs = self.plan.sieve.epochs
        self.split_epoch = milestone(self.plan.sieve.split_at, self.epochs)
        self.first_sieving_epoch = milestone(self.plan.sieve.start, self.epochs)
        self.scores = torch.zeros(len(self.labels))
        self.kept = (session.labels != UNLABELLED).float()
        self._trusted = (self.scores if session.trusted is None else session.trusted).to(
            self.device, torch.float32, copy=True
        )
        self._visit_kept, self._visit_scores = (
            Tally(session.runtime, self.labels.shape, self.device) for _ in range(2)
        )

    @property
    def verdict(self) -> Verdict:
        return self.session.trusting(Verdict.from_scores(self.scores, self.session.labels, 0.0))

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
            losses = cores_loss(logits, labels, epoch.prior, epoch.beta, keep, per_sample=True)
        else:
            losses = (entropy_regulariser(logits, epoch.beta) + cross_entropy(logits, labels)) * keep
        total, fit = (losses * shares).sum(), (cross_entropy(logits.detach(), labels) * keep * shares).sum()
        return Loss(total, {"loss_cross_entropy": fit, "loss_regulariser": total - fit}, (shares * keep).sum())

    def epoch_scores(self, epoch: SieveEpoch) -> Tensor:
        return self._visit_scores.collect()

    def end_epoch(self, network: nn.Module, epoch: SieveEpoch) -> dict[str, float]:
        self.kept = self._visit_kept.collect().cpu()
        self.scores = self.epoch_scores(epoch).cpu()
        return {"beta": epoch.beta, "kept_share": float(self.kept.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return {"scores": self.scores, "kept": self.kept}
