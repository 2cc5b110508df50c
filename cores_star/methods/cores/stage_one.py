"""Stage one, CORES²: at every visit, keep a sample whose score is at most 0, and train on `CE + CR` of the kept."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.engine.objective import Epoch, Loss, Samples
from cores_star.engine.schedules import epochs_in, milestone
from cores_star.engine.tally import Tally
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.methods.base import LabelledObjective, Session, posterior_state, restored_posterior
from cores_star.methods.cores.losses import cores_loss, cross_entropy, entropy_regulariser
from cores_star.methods.cores.sieve import label_prior, sieve_scores
from cores_star.settings.plan import SievePlan

Thresholds = Callable[[Tensor, Tensor, int], Tensor]
"""From an epoch's scores, their labels and its number to the highest score that each label keeps in the next."""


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
    """The frequencies of the labels that the last epoch kept."""
    thresholds: Tensor
    """Infinite during the warm-up, when every sample is kept."""


class Sieve(LabelledObjective[SieveEpoch]):
    name = "sieve"
    can_be_captured = True

    def __init__(self, session: Session, thresholds_of: Thresholds | None = None) -> None:
        """Without `thresholds_of`, every threshold is the paper's 0."""
        super().__init__(session)
        self.epochs, self.thresholds_of = self.plan.sieve.epochs, thresholds_of
        self.split_epoch = milestone(self.plan.sieve.split_at, self.epochs)
        self.posterior = LabelPosterior.from_scores(session.data.labels, np.zeros(len(self.labels), np.float32), 0.0)
        self.kept, self.thresholds = (session.labels != UNLABELLED).float(), torch.zeros(session.classes)
        self._trusted = torch.tensor(session.data.trusted, device=self.device)
        self._visit_kept = Tally(session.runtime, self.labels.shape, self.device)
        self._visit_scores = Tally(session.runtime, self.labels.shape, self.device)

    def begin_epoch(self, number: int, generator: torch.Generator) -> SieveEpoch:
        beta = beta_at(number, self.plan.sieve)
        frequencies = label_prior(self.session.labels.clamp(min=0), self.session.classes, self.kept)
        prior = frequencies**self.plan.sieve.prior_power
        is_warm_up = number < milestone(self.plan.sieve.start, self.epochs)
        return SieveEpoch(
            number=number,
            batches=self.shuffled_batches(generator),
            beta=float(beta),
            prior=(prior / prior.sum().clamp(min=1e-12)).to(self.device),
            thresholds=(self.thresholds + (torch.inf if is_warm_up else 0)).to(self.device),
            loss_scale=1 + beta,  # the authors divide the learning rate by this
        )

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: SieveEpoch) -> Loss:
        (samples,) = batch
        index, shares = samples.indices, samples.shares
        labels, real = self.labels[index], shares > 0
        logits = network(*samples.views).float()

        scores = sieve_scores(logits, labels)
        passes = (scores <= epoch.thresholds[labels]) | self._trusted[index]
        keep = (passes & real).float()
        self._visit_scores.add(index, scores * real)
        self._visit_kept.add(index, keep)

        if self.plan.sieve.regulariser == "confidence":
            losses = cores_loss(logits, labels, epoch.prior, epoch.beta, keep, per_sample=True)  # CE + CR
        else:
            losses = (entropy_regulariser(logits, epoch.beta) + cross_entropy(logits, labels)) * keep  # CE + beta H(p)
        total = (losses * shares).sum()
        fit = (cross_entropy(logits.detach(), labels) * keep * shares).sum()
        kept_share = (shares * keep).sum()  # the loss is a mean over the kept samples
        return Loss(total, {"loss_cross_entropy": fit, "loss_regulariser": total - fit}, kept_share)

    def end_epoch(self, network: nn.Module, epoch: SieveEpoch) -> dict[str, float]:
        data, labels = self.session.data, self.session.labels
        self.kept, scores = self._visit_kept.collect().cpu(), self._visit_scores.collect().cpu()
        if self.thresholds_of:
            self.thresholds = self.thresholds_of(scores[self.labelled], labels[self.labelled], epoch.number)
        # A score is reported from its label's threshold, so that 0 divides clean from corrupted in every class.
        above = scores - self.thresholds[labels]
        self.posterior = LabelPosterior.from_scores(data.labels, above.numpy(), 0.0).trusting(data.trusted)
        return {"beta": epoch.beta, "kept_share": float(self.kept.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return posterior_state(self.posterior) | {"kept": self.kept, "thresholds": self.thresholds}

    def restore(self, state: dict[str, Tensor]) -> None:
        state = self.state() | state  # earlier versions stored less
        self.kept, self.thresholds = state["kept"], state["thresholds"]
        self.posterior = restored_posterior(state, self.session)
