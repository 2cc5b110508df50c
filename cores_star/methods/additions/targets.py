"""What the corrupted part learns in place of the weak view's bare prediction."""

import torch
from torch import Tensor

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.soft_labels import soft_labels

_UNSEEN_MISTAKES = 10  # images of a class, spread over all labels: a mistake that was never seen is still possible


def target_logits(weak_logits: Tensor, temperature: float, shift: Tensor, label_evidence: Tensor) -> Tensor:
    """Their softmax is proportional to `p(class | weak view)^(1 / temperature) * alignment * P(label | class)`.

    A wrong label is often that of a lookalike, so it still says something of the class. Without the sharpening it
    would say too much: step by step, the target would drift to the given label on any image that the network can fit.
    """
    return weak_logits / temperature + shift + label_evidence


def label_log_likelihoods(counts: Tensor) -> Tensor:
    """`log P(label | class)` from `counts` by [label, class]. A last row of zeros serves the unlabelled images' -1."""
    smoothed = counts + _UNSEEN_MISTAKES / len(counts)
    return torch.cat([(smoothed / smoothed.sum(0)).log(), counts.new_zeros(1, len(counts))])


def label_counts(posterior: LabelPosterior, classes: int) -> Tensor:
    """[label, class], by the posterior's soft labels."""
    found, probabilities = (part[posterior.labelled] for part in soft_labels(posterior))
    labels = torch.from_numpy(posterior.labels[posterior.labelled])
    return torch.zeros(classes, classes).index_put_((labels[:, None], found), probabilities.float(), accumulate=True)


def blended_logits(weak_logits: Tensor, temperature: float, soft_labels: Tensor) -> Tensor:
    """For fine-tuning: the sharpened mean of the weak view and the `soft_labels`, which it completes to a sum of 1.

    A backbone's soft labels are worth learning, but fine-tuning soon knows better, and should not just copy them.
    """
    weak = weak_logits.softmax(1)
    completed = soft_labels + (1 - soft_labels.sum(1, keepdim=True)) * weak
    return (completed + weak).clamp(min=1e-30).log() / temperature
