"""Training on every given label, and the two cross-entropy baselines."""

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Epoch, Loss, Samples
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import LabelledObjective, Session
from cores_star.methods.cores.losses import cross_entropy


class Supervised(LabelledObjective[Epoch]):
    """Override `sample_losses` for another loss."""

    name = "supervised"

    def sample_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits, labels)

    def begin_epoch(self, number: int, generator: torch.Generator) -> Epoch:
        return Epoch(number=number, batches=self.shuffled_batches(generator))

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: Epoch) -> Loss:
        (samples,) = batch
        logits = network(*samples.views).float()
        return Loss((self.sample_losses(logits, self.labels[samples.indices]) * samples.shares).sum(), {})


class _CrossEntropy(Supervised):
    can_be_captured = True


class _Adjusted(_CrossEntropy):
    def logit_shift(self) -> Tensor:
        """`-log` of the labels' frequencies."""
        counts = self.session.labels[self.labelled].bincount(minlength=self.session.classes) + 1
        return -(counts / counts.sum()).log()


def ce(session: Session) -> LabelPosterior:
    session.fit(_CrossEntropy(session))
    return session.judge()


def ce_adjusted(session: Session) -> LabelPosterior:
    session.fit(_Adjusted(session))
    return session.judge()
