"""The chance of each given label, and its fit by penalised likelihood.

    P(class k | image) = softmax(weights . opinions + offsets)_k
    P(label y | image) = sum_k P(class k | image) * transition[k, y]

The log odds of a wrong label are one rate for all, plus a term for the label, plus a term for the pair. Priors draw the
terms to 0 and the rate to no noise, so a weak model's mistakes count as its own doubt unless the labels insist.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cores_star.methods.adaptive.tuning import Tuning

_STEPS = 25
_MOST_HISTORY = 2**25  # the search remembers each step, with a number for every pair of classes


class NoiseModel(nn.Module):
    def __init__(self, classes: int, tuning: Tuning) -> None:
        super().__init__()
        self.classes, self.tuning = classes, tuning
        self.units, self.log_sizes = torch.ones(2), torch.zeros(classes)
        self._weights, self._offsets, self._rate, self._labels, self._pairs = (
            nn.Parameter(torch.zeros(shape)) for shape in (2, classes, (), classes, (classes, classes))
        )

    # The factors give all parameters a like curvature, which speeds the search and leaves its goal alone.
    def _terms(self) -> tuple[Tensor, Tensor, Tensor]:
        root = math.sqrt(self.classes)
        return root * self._offsets, root / 3 * self._labels, self.classes / 3 * self._pairs

    def _opinion_weights(self) -> Tensor:
        return (2 * self._weights).exp() / self.units

    def prediction(self, opinions: Tensor) -> Tensor:
        """Class probabilities before the label is seen."""
        return (torch.tensordot(self._opinion_weights(), opinions, 1) + (self.log_sizes + self._terms()[0])).softmax(1)

    def transition(self) -> Tensor:
        _, labels, pairs = self._terms()
        odds = self._rate - 2 - math.log(self.classes - 1) + labels + pairs
        return (odds * (1 - torch.eye(self.classes))).softmax(1)

    def _penalty(self, transition: Tensor, images: int) -> Tensor:
        offsets, labels, pairs = self._terms()
        # Student's t: most pairs are alike, but a few may be confused all the time.
        heavy = 2 * (pairs / self.tuning.pair_spread).square().div(3).log1p().sum()
        heavy = heavy * math.sqrt(max(images / self.classes / self.tuning.trusted_images, 1))
        innocence = (1 + self.tuning.innocence / self.classes) * transition.diagonal().log().sum()
        return (offsets.square().sum() + labels.square().sum() + self._weights.square().sum()) / 2 + heavy - innocence

    @torch.no_grad()
    def assume_even_classes(self, labels: Tensor) -> None:
        """Start from classes of one size, whose commonest labels are so because they attract wrong images."""
        counts = labels.bincount(minlength=self.classes) + 1.0
        excess = (counts - counts.median()).clamp(min=0) + counts.median() / 100
        odds = (excess / (counts.sum() - excess.sum()).clamp(min=1)).log() + 2 + math.log(self.classes - 1)
        root = math.sqrt(self.classes)
        self._offsets.copy_((counts.median() / counts).log() / root)
        self._rate.copy_(odds.median())
        self._labels.copy_((odds - odds.median()) * 3 / root)

    def fit(self, opinions: Tensor, labels: Tensor) -> float:
        """Carries on from the last fit. Returns the penalised loss."""
        self.units = opinions.std((1, 2)).clamp(min=1e-6)
        leads, certainty = _separation(opinions)
        self.log_sizes = (labels.bincount(minlength=self.classes) + 1).log()
        history = min(max(_MOST_HISTORY // self.classes**2, 2), 100)
        search = torch.optim.LBFGS(
            self.parameters(), max_iter=_STEPS, history_size=history, line_search_fn="strong_wolfe"
        )

        def loss() -> Tensor:
            search.zero_grad()
            prediction, transition = self.prediction(opinions), self.transition()
            chances = (prediction * F.embedding(labels, transition.T.contiguous())).sum(1)
            # Unchecked, a class swallows its lookalike, and the other's labels all pass for mistakes.
            growth = (prediction.sum(0) + 1).log() - self.log_sizes
            swallowing = (growth - growth.median().clamp(min=0) - self.tuning.free_growth).relu().square().mean()
            value = (self._penalty(transition, len(labels)) - (chances + 1e-12).log().sum()) / len(labels)
            timidity = (self.tuning.separation * certainty - self._opinion_weights() @ leads).relu().square() / (
                1 + certainty
            ) ** 2
            value = value + swallowing + timidity
            value.backward()
            return value.detach()

        search.step(loss)
        with torch.enable_grad():
            return float(loss())


def _separation(opinions: Tensor) -> tuple[Tensor, float]:
    """Where images fall into tight clusters, the labels cannot say whether a stray one is doubt or noise. The gap can.

    A lead with mean m and variance v gives log odds of about m² / v. Leads that only chance made stay below 2 by that.
    Returns each opinion's mean lead of the nearest class over the next, and the log odds that the gap vouches for.
    """
    nearest = opinions[0].topk(2).indices
    first, second = opinions.gather(2, nearest.expand(2, -1, -1)).unbind(2)
    leads, leader = first - second, nearest[:, 0]
    means = leader.bincount(leads[0]) / leader.bincount().clamp(min=1)
    log_odds = leads[0].mean().square() / (leads[0] - means[leader]).square().mean().clamp(min=1e-8)
    return leads.mean(1), float((log_odds - 2).clamp(0, 10))


def posterior(prediction: Tensor, transition: Tensor, labels: Tensor) -> Tensor:
    """Class probabilities once the label is seen. The unlabelled -1 says nothing."""
    return F.normalize(prediction * F.pad(transition.T, (0, 0, 0, 1), value=1.0)[labels] + 1e-30, p=1, eps=0)
