"""The probability of each given label, from an image's class scores. docs/method.md explains the terms.

    P(class k | image)          = softmax_k(weights . scores + offsets)
    P(label y | class k, image) ∝ odds[k, y] * exp(tilt * looks_y),   with odds[k, k] = 1
    P(class k | image, label y) ∝ the product of the two

`looks` are the image's class scores on one scale. With no tilt, the odds are those of a transition matrix.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.labels.posterior import UNLABELLED
from cores_star.noise_model.tuning import Tuning

USUAL_LOG_ODDS = -2.0  # of a wrong label, before any is seen: 12%
_LARGEST_EXPONENT = 30
_NEVER = -1e4
_ROUNDING = 1e-4  # scores that vary less than this say nothing
_LEAST_SPREAD = 0.1  # where all images are equally clear, their differences are no ambiguity


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """What one fold's classifiers say of all images. It must owe nothing to that fold's labels."""

    units: Tensor
    """Each classifier's deviation."""
    saturation: float
    lead_spread: Tensor
    """The deviation of the best class's lead over the next. It is the unit of `looks`."""
    resemblance: Tensor
    """[k, y]: how far class y trails on the typical image that looks most like class k."""
    reliability: float

    @classmethod
    def of(cls, scores: Tensor, tuning: Tuning) -> Self:
        _, images, classes = scores.shape
        units = scores.std((1, 2), keepdim=True).clamp(min=_ROUNDING)
        looks = _saturated(scores / units, tuning.saturation).mean(0)
        best, leaders = looks.topk(2)
        leads = best[:, 0] - best[:, 1]
        lead_spread = leads.std().clamp(min=_LEAST_SPREAD * (1 + float(leads.mean())))
        trails = (looks - best[:, :1]) / lead_spread
        sums = torch.zeros(classes, classes).index_add_(0, leaders[:, 0], trails)
        usual_trail = trails.sum(1).mean() / (classes - 1)
        counts = leaders[:, 0].bincount(minlength=classes)[:, None]
        return cls(
            units=units,
            saturation=tuning.saturation,
            lead_spread=lead_spread,
            resemblance=(sums + tuning.few_images * usual_trail) / (counts + tuning.few_images + 1e-6),
            reliability=images / (images + classes * tuning.few_images),
        )

    def standard(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """The scores as they are weighed, and the `looks`, which are 0 for the best class."""
        standard = _saturated(scores / self.units, self.saturation)
        looks = standard.mean(0) / self.lead_spread
        return standard, looks - looks.amax(1, keepdim=True)


def _saturated(values: Tensor, limit: float) -> Tensor:
    return limit * (values / limit).asinh()


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The fitted values."""

    log_weights: Tensor
    """Of each classifier."""
    class_weights: Tensor
    """[classifiers, classes]: added to those, since a rare or varied class's scores are on a scale of their own."""
    offsets: Tensor
    """How much commoner each class is than its label, as a logarithm."""
    rate: Tensor
    """Added to the log odds of any wrong label."""
    by_class: Tensor
    by_label: Tensor
    by_pair: Tensor
    """Added for one true class, for one wrong label, and for both together."""
    ambiguity: Tensor
    """1 for mistakes that follow the picture as people's do, 0 for those that ignore it."""

    @property
    def weights(self) -> Tensor:
        return (self.log_weights[:, None] + self.class_weights).exp()


@dataclass(frozen=True, kw_only=True)
class NoiseModel:
    """Its tensors may have an axis of folds in front, so that one step fits all folds."""

    geometry: Geometry
    terms: Terms
    log_label_counts: Tensor
    tuning: Tuning

    @property
    def tilt(self) -> Tensor:
        return self.terms.ambiguity * self.tuning.image_tilt * self.geometry.reliability

    def typical_log_odds(self) -> Tensor:
        """[k, y]: of label y against the right one, on a typical image of class k."""
        terms, resemblance = self.terms, self.geometry.resemblance
        right = torch.eye(resemblance.shape[-1], dtype=torch.bool)
        lean = (terms.ambiguity * self.tuning.class_tilt + self.tilt) * resemblance
        which_label = (lean + terms.by_label + terms.by_pair).masked_fill(right, _NEVER).log_softmax(-1)
        any_label = USUAL_LOG_ODDS + terms.rate + terms.by_class
        return (any_label[:, None] + which_label).masked_fill(right, 0)

    def odds(self) -> Tensor:
        # The typical image's own tilt is taken out, since `looks` put it back.
        wrong = 1 - torch.eye(len(self.terms.offsets))
        log_odds = self.typical_log_odds() - self.tilt * self.geometry.resemblance * wrong
        return log_odds.clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp()

    def class_probabilities(self, standard: Tensor) -> Tensor:
        logits = (self.terms.weights[:, None] * standard).sum(-3)
        return (logits + (self.log_label_counts + self.terms.offsets)).softmax(-1)

    def joint(self, standard: Tensor, looks: Tensor, labels: Tensor) -> Tensor:
        """[image, k]: P(class k, the given label | image)."""
        odds, tilts = self.odds().mT, (self.tilt * looks).clamp(min=-_LARGEST_EXPONENT).exp()
        given = labels[..., None]
        of_the_label = odds.gather(-2, given.expand_as(looks)) * tilts.gather(-1, given)
        return self.class_probabilities(standard) * of_the_label / (tilts @ odds)

    def class_posterior(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Class probabilities once the label is seen. For an unlabelled image, those before."""
        standard, looks = self.geometry.standard(scores)
        seen = F.normalize(self.joint(standard, looks, labels.clamp(min=0)) + 1e-37, p=1, eps=0)
        return torch.where((labels == UNLABELLED)[:, None], self.class_probabilities(standard), seen)
