"""Generalised cross-entropy: Zhang and Sabuncu, NeurIPS 2018."""

from torch import Tensor

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.cores.losses import cross_entropy

_Q = 0.7


def gce_losses(logits: Tensor, labels: Tensor, q: float = _Q) -> Tensor:
    """`(1 - p_y^q) / q`: cross-entropy as q goes to 0, and the absolute error at 1."""
    return -(-q * cross_entropy(logits, labels)).expm1() / q


class Gce(Supervised):
    can_be_captured = True

    def sample_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        return gce_losses(logits, labels)


def fit(session: Session) -> LabelPosterior:
    session.fit(Gce(session))
    return session.judge()
