"""Stage two on a backbone's last blocks. It is kept only if it beats the frozen head on images that neither has seen.

One fold is held aside until the last epoch, which trains on all images if fine-tuning has won.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cores_star.common.console import say
from cores_star.engine.evaluation import per_image
from cores_star.engine.inputs import FrozenInputs
from cores_star.engine.objective import Rows
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.adaptive_rule import examine
from cores_star.methods.additions.final_list import within_range_of
from cores_star.methods.additions.rescoring import rescoring_epochs
from cores_star.methods.additions.targets import blended_logits
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency, ConsistencyEpoch, Partition
from cores_star.methods.head_search import HeadChoice, least_brier
from cores_star.methods.soft_labels import hedged_labels
from cores_star.models.classifier import Classifier

_MOST_COMPARED = 2000
_TEMPERATURES = np.geomspace(0.1, 30, 30).tolist()  # many wrong labels call for a high one


@dataclass(frozen=True, kw_only=True)
class FineTuned:
    posterior: LabelPosterior
    frozen: Classifier
    """The model that it has replaced."""
    rows: Tensor
    logits: Tensor
    """Of those images, from before they were trained on."""


def fine_tuning_rescorings(epochs: int, times: int) -> list[int]:
    """A pass through a backbone is expensive, so none comes after the last epoch, where nothing would learn from it."""
    return rescoring_epochs(epochs, times + 1)[:-1]


class _RescoredByFeatures(Partition):
    """A few epochs memorise little, so the adaptive rule can judge the fine-tuned features like the frozen ones."""

    def __init__(self, session: Session, split: LabelPosterior, inputs: FrozenInputs, shift: Tensor) -> None:
        super().__init__(session, split)
        self.inputs, self.shift = inputs, shift
        self.settings = session.plan.consistency
        self._learn_from(split)
        times = self.settings.reviews if session.rule.examine else 0
        self.epochs = fine_tuning_rescorings(self.settings.epochs, times)

    def _learn_from(self, posterior: LabelPosterior) -> None:
        self.posterior = posterior
        self.classes, self.probabilities = (part.to(self.session.views.device) for part in hedged_labels(posterior))

    def target_logits(self, weak_logits: Tensor, index: Tensor) -> Tensor:
        soft_labels = torch.zeros_like(weak_logits).scatter_add(1, self.classes[index], self.probabilities[index])
        return blended_logits(weak_logits, self.settings.temperature, soft_labels)

    def corrupted(self, epoch: int) -> np.ndarray:
        """Rejected labels wait for the first re-scoring, which would otherwise echo what was learnt for them."""
        waiting = epoch <= min(self.epochs, default=-1)
        return super().corrupted(epoch) & ~(self.split.labelled & waiting)

    def after_epoch(self, epoch: int) -> None:
        if epoch in self.epochs:
            features, data = self.inputs.fine_tuned_features(), self.session.data
            posterior = self.session.runtime.on_main(lambda: examine(features, data).posterior)
            self._learn_from(within_range_of(self.split, posterior))

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self._learn_from(self.posterior)

    def logit_shift(self) -> Tensor:
        return self.shift


class _Guarded(Consistency):
    """Stage two with a fold held aside, on which it is compared with the frozen head."""

    can_be_captured = False  # each re-scoring replaces the soft labels

    def __init__(
        self, session: Session, partition: Partition, weight: float | None, head: HeadChoice, frozen: Classifier
    ) -> None:
        classifier, fold = session.inputs.classifier, min(head.heads, default=int(head.folds.max()))
        if head.heads:  # the solved head has seen the fold
            classifier.head.load_state_dict(dict(zip(("weight", "bias"), head.heads[fold], strict=True)))
        super().__init__(session, partition, weight)
        self.split, self.frozen, self.comparing_epoch = partition.posterior, frozen, max(self.epochs - 2, 0)
        self.aside = head.folds == fold
        rows = self.aside.nonzero()[:, 0]
        self.rows = rows[:: 1 + len(rows) // _MOST_COMPARED]
        features = torch.as_tensor(session.inputs.head_features()[self.rows.numpy()])
        with torch.no_grad():
            self.frozen_logits = classifier.network(features.to(session.runtime.device)).cpu()
        # Not the split's soft labels: where labels are in doubt, those echo the frozen head, and let it win.
        self.given = F.one_hot(session.labels[self.rows], session.classes).float()
        self.logits = self.frozen_logits.clone()

    @property
    def wins(self) -> bool:
        return self.error(self.logits) < self.error(self.frozen_logits)

    def error(self, logits: Tensor) -> float:
        return least_brier(logits, self.given, _TEMPERATURES)[0]

    def agreement(self, logits: Tensor) -> float:
        return float(self.given.gather(1, logits.argmax(1, keepdim=True)).mean())

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        epoch = super().begin_epoch(number, generator)
        if number > self.comparing_epoch:
            return epoch if self.wins else replace(epoch, batches=epoch.batches[:1])
        thinned = [[_without(rows, self.aside) for rows in batch] for batch in epoch.batches]
        batches = [tuple(rows for rows in batch if rows.total) for batch in thinned if batch[0].total]
        return replace(epoch, batches=batches or epoch.batches)

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures, session = super().end_epoch(network, epoch), self.session
        if epoch.number == self.comparing_epoch:
            self.logits = per_image(lambda batch, _: network(batch).float(), session.views, session.runtime, self.rows)
        if epoch.number < self.epochs - 1:
            return figures
        if not self.wins:
            session.inputs.classifier.load_state_dict(self.frozen.state_dict())
            self.partition.posterior = self.split  # the worse model's scores go with it
        aside = {"aside_frozen": self.agreement(self.frozen_logits), "aside_fine_tuned": self.agreement(self.logits)}
        return figures | aside | {"fine_tuned": self.wins}

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"aside_logits": self.logits}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.logits = state.get("aside_logits", self.logits)  # earlier versions held no fold aside
        super().restore(state)


def _without(rows: Rows, aside: Tensor) -> Rows:
    kept = ~aside[rows.index]
    return Rows(rows.index[kept], rows.draws[kept], rows.real[kept], int(kept.sum()), rows.room)


def _keep_statistics(backbone: nn.Module, inputs: object) -> None:
    """BatchNorm would learn them anew from small batches, in the frozen blocks too."""
    backbone.eval()


def fine_tune(session: Session, split: LabelPosterior, head: HeadChoice, weight: float | None) -> FineTuned | None:
    """Returns None if the frozen head is the better. The session's classifier is left as the better one."""
    inputs, classifier = session.inputs, session.inputs.classifier
    assert isinstance(inputs, FrozenInputs)
    frozen = copy.deepcopy(classifier)
    say(f"Fine-tuning {inputs.unfreeze():.0%} of the backbone's weights; see --model.thawed_blocks.")
    partition = _RescoredByFeatures(session, split, inputs, head.shift)
    guarded = _Guarded(session, partition, weight, head, frozen)
    with classifier.backbone.register_forward_pre_hook(_keep_statistics):
        session.fit(guarded, lambda epoch: partition.posterior, head_penalty=head.penalty)
    classifier.eval()
    say(
        f"Of {len(guarded.rows):,} labels held aside, wrong ones included, fine-tuning predicts "
        f"{guarded.agreement(guarded.logits):.1%} and the frozen head {guarded.agreement(guarded.frozen_logits):.1%}. "
        "By their probabilities, the "
        f"{'fine-tuned model' if guarded.wins else 'frozen head'} is the better, and is kept."
    )
    if guarded.wins:
        return FineTuned(posterior=partition.posterior, frozen=frozen, rows=guarded.rows, logits=guarded.logits)
    classifier.encoder.requires_grad_(False)
    return None
