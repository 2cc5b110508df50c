"""What the corrupted part learns: the weak view's prediction, sharpened, aligned and weighed by the given label."""

import torch
from torch import Tensor

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Partition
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


class SharpenedTargets(Partition):
    """A partition whose corrupted part learns `target_logits`. Those that re-score the labels build on it."""

    def __init__(self, session: Session, split: LabelPosterior) -> None:
        super().__init__(session, split)
        self.settings, self.device = session.plan.consistency, session.views.device
        self.target_shift = torch.zeros(session.classes, device=self.device)
        self.count_labels(label_counts(split, session.classes))

    def count_labels(self, counts: Tensor) -> None:
        self.log_likelihoods = label_log_likelihoods(counts).to(self.device)

    def target_logits(self, weak_logits: Tensor, labels: Tensor) -> Tensor:
        evidence = self.settings.label_weight * self.log_likelihoods[labels]
        return target_logits(weak_logits, self.settings.temperature, self.target_shift, evidence)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"target_shift": self.target_shift, "log_likelihoods": self.log_likelihoods}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        for name in ("target_shift", "log_likelihoods"):  # earlier versions stored neither
            setattr(self, name, state.get(name, getattr(self, name)).to(self.device))
