"""Noise that runs between classes that look alike, as people's mistakes do.

Such mistakes gather on ambiguous images, where one transition matrix for all images takes them for the model's own
doubt. The matrix is then flattened, so that the image counts for more and its label for less.
"""

from dataclasses import replace

import torch
from torch import Tensor

from cores_star.methods.adaptive.posterior import NoiseModel, ramp
from cores_star.methods.adaptive.tuning import TUNING, Tuning


def resemblance(logits: Tensor, posterior: Tensor, labels: Tensor) -> Tensor:
    """1 if wrong labels always name the class that looks most like the true one, 0 if they ignore looks."""
    classes = logits.shape[1]
    if classes == 2:
        return logits.new_zeros(())
    # Ask whether the label's own images look like the true class. The other way round, the model has learnt the noise.
    looks = (posterior.T @ (logits - logits.mean(0))).fill_diagonal_(-torch.inf)
    closeness = 2 * (looks.argsort(stable=True).argsort() - 1) / (classes - 2) - 1
    errors = logits.new_zeros(classes, classes).index_add_(0, labels, posterior).fill_diagonal_(0)
    return (errors * closeness).sum() / errors.sum().clamp(min=1e-6)


def allow_for_lookalikes(
    model: NoiseModel, witness: NoiseModel, logits: Tensor, labels: Tensor, tuning: Tuning = TUNING
) -> NoiseModel:
    """Flatten `model` if the mistakes that `witness` finds run between lookalikes."""
    logits = logits.detach().float()
    posterior = model.posterior(logits, labels)
    confidence = model.confidence(logits)
    # A model's own mistakes run between lookalikes too, so the noise has to be large beside the model's doubt.
    excess = (1 - posterior.gather(1, labels[:, None]).mean()) / (1 - confidence).clamp(min=1e-6)
    alike = resemblance(logits, witness.posterior(logits, labels), labels)
    evidence = ramp(alike, *tuning.resemblance) * ramp(excess, *tuning.excess)
    flattened = model.transition ** (1 - evidence * confidence)
    return replace(model, transition=flattened / flattened.sum(1, keepdim=True))
