"""Co-teaching: Han et al., NeurIPS 2018. Each of two networks trains where the other has its smallest losses."""

import math

import torch
from torch import Tensor, nn

from cores_star.engine.objective import Epoch, Loss, Samples
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.cores.losses import cross_entropy
from cores_star.models.pair import Pair

_RAMP = 10 / 200  # the paper's T_k, as a share of its epochs


def kept_share(epoch: int, epochs: int, noise_rate: float) -> float:
    """`R(T) = 1 - min(T / T_k * tau, tau)`."""
    return 1 - noise_rate * min(epoch / (_RAMP * epochs), 1)


def exchanged_loss(own: Tensor, peers: Tensor, shares: Tensor, kept: float) -> Tensor:
    """The mean of `own` losses over the share `kept` with the smallest `peers`. Rows whose share is 0 are padding."""
    real = shares > 0
    places = peers.detach().masked_fill(~real, torch.inf).argsort().argsort()
    chosen = places < (kept * real.sum()).round().clamp(min=1)
    return (own * chosen).sum() / chosen.sum() * shares.sum()


class CoTeaching(Supervised):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.epochs = math.ceil(self.epochs / 2)

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: Epoch) -> Loss:
        index, shares = batch[0].indices, batch[0].shares
        first, second = (cross_entropy(logits, self.labels[index]) for logits in network(tuple(batch[0].views * 2)))
        kept = kept_share(epoch.number, self.epochs, self.plan.assumed_noise)
        return Loss(exchanged_loss(first, second, shares, kept) + exchanged_loss(second, first, shares, kept), {})


def fit(session: Session) -> LabelPosterior:
    session.fit(CoTeaching(session), network=Pair(session.network, session.inputs.fresh_weights()))
    return session.judge()
