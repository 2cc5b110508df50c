"""Which labels to keep, by either rule, from logits for the whole training set."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cores_star.data.dataset import UNLABELLED
from cores_star.lookalikes import allow_for_lookalikes
from cores_star.posterior import NoiseModel, fit_noise_model, spare_every_class
from cores_star.sieve import sieve_scores

# When labels are judged: in stage one, in a review that steers stage two, or for the user.
Occasion = Literal["sieve", "review", "final"]
THRESHOLDS = {"paper": 0.0, "adaptive": 0.5}
# Few, because EM run to the end would explain the labels by a model that has learnt their noise.
_EARLY_EM_STEPS = 5


@dataclass(frozen=True)
class Verdict:
    """On the CPU. An unlabelled image has score 0 and is not clean."""

    clean: Tensor
    scores: Tensor

    @staticmethod
    def from_scores(scores: Tensor, labels: Tensor, rule: str) -> "Verdict":
        scores, labelled = scores.cpu(), labels.cpu() != UNLABELLED
        return Verdict((scores <= THRESHOLDS[rule]) & labelled, scores * labelled)


def adaptive_scores(logits: Tensor, labels: Tensor, occasion: Occasion) -> tuple[Tensor, NoiseModel]:
    labelled = labels != UNLABELLED
    logits, labels = logits[labelled], labels[labelled]
    if occasion == "sieve":
        # A fitted prior would let a class that is doing well swallow one that is not yet.
        noise = fit_noise_model(logits, labels, _EARLY_EM_STEPS, balanced=True)
    else:
        noise = fit_noise_model(logits, labels)
        # EM explains away the lookalike mistakes that a weak model has learnt. Such labels still help it train,
        # so only the final verdict looks for them before EM.
        witness = fit_noise_model(logits, labels, steps=0) if occasion == "final" else noise
        noise = allow_for_lookalikes(noise, witness, logits, labels)
    wrong = spare_every_class(noise.wrong_probability(logits, labels), labels)
    return wrong.new_zeros(len(labelled)).masked_scatter_(labelled, wrong), noise


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits of the whole training set. A label is flagged above 0.5."""
    return adaptive_scores(logits, labels, "final")[0]


def judge(logits: Tensor, labels: Tensor, rule: str) -> Verdict:
    scores = (
        wrong_label_probability(logits, labels) if rule == "adaptive" else sieve_scores(logits, labels.clamp(min=0))
    )
    return Verdict.from_scores(scores, labels, rule)


def suggest(logits: Tensor, labels: Tensor, clean: Tensor) -> Tensor:
    """The given label where it is kept; elsewhere the likeliest other class."""
    given = labels[:, None] == torch.arange(logits.shape[1])
    return torch.where(clean, labels, logits.cpu().masked_fill(given, -torch.inf).argmax(1))
