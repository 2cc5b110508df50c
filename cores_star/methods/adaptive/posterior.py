"""The adaptive rule: the probability of each true class, given a model's logits and the image's label.

    q_k  ∝  softmax(scale * logits)_k * prior[k] * transition[k, label]

`transition[k, y]` is the chance that an image of class k is labelled y, and `prior[k]` the class's share of the images.
Both, and `scale`, are fitted to the given labels. The logits are expected to be free of the class frequencies.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from cores_star.engine.batching import rank_within
from cores_star.methods.adaptive.tuning import TUNING, Tuning

_CHUNK_CELLS = 2**21
_JUST_KEPT = 0.499


@dataclass(frozen=True)
class NoiseModel:
    transition: Tensor
    prior: Tensor
    scale: Tensor

    def prediction(self, logits: Tensor) -> Tensor:
        """Class probabilities before the label is seen."""
        return (self.scale * logits + self.prior.log()).softmax(-1)

    def posterior(self, logits: Tensor, labels: Tensor) -> Tensor:
        evidence = (self.transition.T * self.prior).log()
        return (self.scale * logits.detach().float() + evidence[labels]).softmax(-1)

    def wrong_probability(self, logits: Tensor, labels: Tensor) -> Tensor:
        return 1 - self.posterior(logits, labels).gather(1, labels[:, None])[:, 0]

    def confidence(self, logits: Tensor) -> Tensor:
        return self.prediction(logits).amax(1).mean()


def fit_noise_model(
    logits: Tensor, labels: Tensor, steps: int = TUNING.em_steps, tuning: Tuning = TUNING, *, balanced: bool = False
) -> NoiseModel:
    """Start from the labels of the most confident predictions, then raise the labels' likelihood by EM.

    `balanced` keeps the prior uniform.
    """
    logits = logits.detach().float()
    classes = logits.shape[1]
    transition = _mostly_right(_transition(_anchor_counts(logits, labels, tuning.anchor_share), tuning))
    model = NoiseModel(transition, logits.new_ones(classes) / classes, logits.new_ones(()))
    rows = max(1, _CHUNK_CELLS // classes)
    for _ in range(steps):
        counts, slope, curvature = logits.new_zeros(classes, classes), logits.new_zeros(()), logits.new_zeros(())
        for part, given in zip(logits.split(rows), labels.split(rows), strict=True):
            predicted, posterior = model.prediction(part), model.posterior(part, given)
            centred = part - (predicted * part).sum(-1, keepdim=True)
            counts.index_add_(0, given, posterior)
            slope += (posterior * centred).sum()
            curvature += (predicted * centred.square()).sum()
        newton_step = (slope / curvature.clamp(min=1e-6)).clamp(-model.scale / 2, model.scale)
        prior = model.prior if balanced else _prior(counts.sum(0) + 1, tuning)
        model = NoiseModel(_transition(counts.T, tuning), prior, (model.scale + newton_step).clamp(*tuning.scale))
    return model


def ramp(value: Tensor, low: float, high: float) -> Tensor:
    """0 up to `low`, 1 from `high` on."""
    return ((value - low) / (high - low)).clamp(0, 1)


def _prior(sizes: Tensor, tuning: Tuning) -> Tensor:
    """Uniform unless the sizes clearly differ. A small difference may be the model's mistake, and would feed itself."""
    return (ramp(sizes.log().std(), *tuning.imbalance) * sizes.log()).softmax(0)


def _anchor_sizes(labels: Tensor, classes: int, share: float) -> Tensor:
    # A label that attracts wrong images must not inflate its class, hence the cap at an even share.
    return (labels.bincount(minlength=classes).clamp(max=len(labels) // classes + 1) * share).ceil()


def _anchor_counts(logits: Tensor, labels: Tensor, share: float) -> Tensor:
    """counts[k, y]: how many of the images that look most like class k carry label y.

    Images are ranked within each class, so a class has anchors even if it is never the top prediction.
    """
    classes = logits.shape[1]
    sizes = _anchor_sizes(labels, classes, share)
    top = logits.topk(2).values
    margins = logits - torch.where(logits == top[:, :1], top[:, 1:], top[:, :1])
    ranked = margins.topk(int(sizes.max()), dim=0).indices.T
    chosen = torch.arange(ranked.shape[1], device=logits.device) < sizes[:, None]
    return logits.new_zeros(classes, classes).scatter_add_(1, labels[ranked], chosen.float())


def _transition(counts: Tensor, tuning: Tuning) -> Tensor:
    """Row frequencies, drawn towards the errors of all classes together: a row alone has too few samples."""
    classes = len(counts)
    identity = torch.eye(classes, device=counts.device)
    errors = counts * (1 - identity)
    rate = (errors.sum() + 0.5) / (counts.sum() + 1)
    destinations = (errors.sum(0) + 1) * (1 - identity)
    pooled = (1 - rate) * identity + rate * destinations / destinations.sum(1, keepdim=True)
    smoothed = counts + max(classes * tuning.pooled_share, tuning.least_pooled) * pooled
    return smoothed / smoothed.sum(1, keepdim=True)


def _mostly_right(transition: Tensor) -> Tensor:
    """Raise each diagonal entry to a half. A weak model's anchors are poor, and would condemn every label."""
    errors = transition * (1 - torch.eye(len(transition), device=transition.device))
    errors = errors / (2 * errors.sum(1, keepdim=True)).clamp(min=1)
    return errors + torch.diag(1 - errors.sum(1))


def least_suspect(wrong: Tensor, labels: Tensor, classes: int, share: float) -> Tensor:
    """A mask of each label's least suspect images, as many as its class has anchors."""
    return rank_within(labels, wrong) < _anchor_sizes(labels, classes, share)[labels]


def spare_every_class(wrong: Tensor, labels: Tensor, count: int) -> Tensor:
    """Keep each label's two least suspect images: a class without any could never be learnt and readmitted."""
    return torch.where(rank_within(labels, wrong) < count, wrong.clamp(max=_JUST_KEPT), wrong)
