"""Early-learning regularisation: Liu, Niles-Weed, Razavian and Fernandez-Granda, NeurIPS 2020."""

import torch
from torch import Tensor, nn

from cores_star.common.errors import CoresStarError
from cores_star.engine.objective import Epoch, Loss, Samples
from cores_star.engine.tally import Tally
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.cores.losses import cross_entropy

_MOST_TARGETS = 250_000_000


def elr_losses(logits: Tensor, labels: Tensor, targets: Tensor, strength: float) -> Tensor:
    """`CE + lambda * log(1 - <p, t>)`, where t is a running mean of earlier predictions."""
    agreement = (logits.softmax(1) * targets).sum(1)
    return cross_entropy(logits, labels) + strength * (1 - agreement).clamp(min=1e-4).log()


class Elr(Supervised):
    can_be_captured = True

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        if len(self.labels) * session.classes > _MOST_TARGETS:
            raise CoresStarError(
                f"elr keeps a number for every image and class, and takes {_MOST_TARGETS:,} at most. "
                "Lower --data.limit, or choose another --method."
            )
        # The paper's values for CIFAR-10 and for CIFAR-100.
        self.strength, self.momentum = (3.0, 0.7) if session.classes < 100 else (7.0, 0.9)
        self.targets = torch.zeros(len(self.labels), session.classes, device=self.device)
        self._updated = Tally(session.runtime, self.targets.shape, self.device)

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: Epoch) -> Loss:
        index, shares = batch[0].indices, batch[0].shares
        logits = network(*batch[0].views).float()
        targets = logits.detach().softmax(1).lerp(self.targets[index], self.momentum)
        self._updated.add(index, targets * (shares > 0)[:, None])
        fit = (cross_entropy(logits.detach(), self.labels[index]) * shares).sum()
        total = (elr_losses(logits, self.labels[index], targets, self.strength) * shares).sum()
        return Loss(total, {"loss_cross_entropy": fit})

    def end_epoch(self, network: nn.Module, epoch: Epoch) -> dict[str, float]:
        self.targets.copy_(self._updated.collect())
        return {}

    def state(self) -> dict[str, Tensor]:
        return {"targets": self.targets}


def fit(session: Session) -> LabelPosterior:
    session.fit(Elr(session))
    return session.judge()
