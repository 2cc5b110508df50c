"""Stage two for long runs, in which a network would memorise fixed targets, and its reviews then repeat them."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cores_star.common.verdict import Verdict
from cores_star.engine.objective import Batch, Loss
from cores_star.methods.adaptive.stage_two import SoftEpoch, WeakView
from cores_star.methods.mixup import Mixup
from cores_star.methods.targets import SoftLabels, soft_labels

_MIXUP_ALPHA = 1.0
_SPREAD_IMAGES = 10  # a class, over all labels: a mistake that was never seen is still possible
_MOST_CLASSES_UNTEMPERED = 10


def label_likelihoods(verdict: Verdict, count: int) -> Tensor:
    """[label, class]: `P(label | class)`, counted over the soft labels. A last row of ones serves `UNLABELLED`."""
    classes, probabilities = (part[verdict.labelled] for part in soft_labels(verdict))
    joint = torch.full((count, count), _SPREAD_IMAGES / count)
    labels = torch.from_numpy(verdict.labels[verdict.labelled])
    joint.index_put_((labels[:, None], classes), probabilities.float(), accumulate=True)
    return torch.cat([joint / joint.sum(0), torch.ones(1, count)])


def label_power(count: int) -> float:
    """A label's odds grow with the `count` of classes. Untempered, they would teach rejected labels again."""
    return min(math.log(_MOST_CLASSES_UNTEMPERED, count), 1.0)


@dataclass(frozen=True, kw_only=True)
class _Epoch(SoftEpoch):
    log_likelihoods: Tensor


class Posterior(WeakView):
    """The clean part learns its soft labels, the rest `p(class | weak view) * P(label | class)`, all under mixup."""

    def soft_labels(self) -> SoftLabels:
        classes, probabilities = soft_labels(self.verdict)
        return classes, F.normalize(probabilities, p=1)

    def begin_epoch(self, number: int, generator: torch.Generator) -> _Epoch:
        count = self.session.classes
        tempered = label_power(count) * label_likelihoods(self.verdict, count).to(self.device).log()
        return _Epoch(**vars(super().begin_epoch(number, generator)), log_likelihoods=tempered)

    def loss(self, network: nn.Module, batch: Batch, epoch: _Epoch) -> Loss:  # type: ignore[override]
        clean, views = batch[0], torch.cat(self.trained_views(*batch))
        mix = Mixup(len(views), _MIXUP_ALPHA, clean)
        # Each target carries its image's weight, so that mixing hands that on too.
        targets = self.dense_targets(clean, epoch) * self.on_device(clean)[1][:, None]
        if len(batch) == 1:
            logits, guesses = network(mix(views)), targets[:0]
        else:
            index, shares = self.on_device(batch[1])
            logits, weak = self.beside_weak_views(network, batch[1], mix(views))
            guesses = shares[:, None] * (weak + epoch.log_likelihoods[self.labels[index]]).softmax(1)
        # The loss is linear in the targets, so each part has a term of its own although their images are mixed.
        parts = torch.cat([targets, 0 * guesses]), torch.cat([0 * targets, guesses])
        fit, consistency = (F.cross_entropy(logits.float(), mix(part), reduction="sum") for part in parts)
        return Loss(fit + epoch.weight * consistency, {"loss_cross_entropy": fit, "loss_consistency": consistency})
