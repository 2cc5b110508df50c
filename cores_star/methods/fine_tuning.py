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
from cores_star.common.verdict import Verdict
from cores_star.engine.evaluation import per_image
from cores_star.engine.objective import Batch, Loss, Objective, Rows
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency, ConsistencyEpoch
from cores_star.methods.head_search import least_brier
from cores_star.models.classifier import Classifier

_MOST_COMPARED = 2000
_TEMPERATURES = np.geomspace(0.1, 30, 30).tolist()  # many wrong labels call for a high one


@dataclass(frozen=True, kw_only=True)
class FineTuned:
    frozen: Classifier
    split: Verdict
    rows: Tensor
    logits: Tensor
    """Of those images, from before they were trained on."""


class _Guarded(Objective[ConsistencyEpoch]):
    def __init__(self, session: Session, inner: Consistency, split: Verdict, frozen: Classifier) -> None:
        self.session, self.inner, self.split, self.frozen = session, inner, split, frozen
        self.name, self.epochs, self.optimiser = inner.name, inner.epochs, inner.optimiser
        self.comparing_epoch = max(self.epochs - 2, 0)
        choice, head = session.head_for(split), session.inputs.classifier.head
        fold = min(choice.heads, default=int(choice.folds.max()))
        self.aside = choice.folds == fold
        rows = self.aside.nonzero()[:, 0]
        self.rows = rows[:: 1 + len(rows) // _MOST_COMPARED]
        if choice.heads:  # stage one's head has seen the fold
            head.load_state_dict(dict(zip(("weight", "bias"), choice.heads[fold], strict=True)))
        features = torch.as_tensor(session.inputs.head_features()[self.rows.numpy()])
        with torch.no_grad():
            self.frozen_logits = session.inputs.classifier.network(features.to(session.runtime.device)).cpu()
        # Not the verdict's soft labels: where labels are in doubt, those echo the frozen head, and let it win.
        self.labels = F.one_hot(session.labels[self.rows], session.classes).float()
        self.logits = self.frozen_logits.clone()

    @property
    def wins(self) -> bool:
        return self.error(self.logits) < self.error(self.frozen_logits)

    def error(self, logits: Tensor) -> float:
        return least_brier(logits, self.labels, _TEMPERATURES)[0]

    def agreement(self, logits: Tensor) -> float:
        return float(self.labels.gather(1, logits.argmax(1, keepdim=True)).mean())

    def begin_epoch(self, number: int, generator: torch.Generator) -> ConsistencyEpoch:
        epoch = self.inner.begin_epoch(number, generator)
        if number > self.comparing_epoch:
            return epoch if self.wins else replace(epoch, batches=epoch.batches[:1])
        thinned = [[_without(rows, self.aside) for rows in batch] for batch in epoch.batches]
        batches = [tuple(rows for rows in batch if rows.total) for batch in thinned if batch[0].total]
        return replace(epoch, batches=batches or epoch.batches)

    def look_ahead(self, shards: list[Batch]) -> None:
        self.inner.look_ahead(shards)

    def loss(self, network: nn.Module, batch: Batch, epoch: ConsistencyEpoch) -> Loss:
        return self.inner.loss(network, batch, epoch)

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures, session = self.inner.end_epoch(network, epoch), self.session
        if epoch.number == self.comparing_epoch:
            self.logits = per_image(lambda batch, _: network(batch).float(), session.views, session.runtime, self.rows)
        if epoch.number < self.epochs - 1:
            return figures
        if not self.wins:
            session.inputs.classifier.load_state_dict(self.frozen.state_dict())
            self.inner.verdict = self.split  # the worse model's review goes with it
        aside = {"aside_frozen": self.agreement(self.frozen_logits), "aside_fine_tuned": self.agreement(self.logits)}
        return figures | aside | {"fine_tuned": self.wins}

    def state(self) -> dict[str, Tensor]:
        return self.inner.state() | {"aside_logits": self.logits}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.logits = state["aside_logits"]
        self.inner.restore(state)


def _without(rows: Rows, aside: Tensor) -> Rows:
    kept = ~aside[rows.index]
    return Rows(rows.index[kept], rows.draws[kept], rows.real[kept], int(kept.sum()))


def _keep_statistics(backbone: nn.Module, inputs: object) -> None:
    """BatchNorm would learn them anew from small batches, in the frozen blocks too."""
    backbone.eval()


def fine_tune(session: Session, split: Verdict, weight: float | None) -> Verdict:
    classifier = session.inputs.classifier
    classifier.logit_shift.copy_(session.head_for(split).shift * session.inputs.is_tuned)
    frozen = copy.deepcopy(classifier)
    session.inputs.begin_stage_two()
    consistency = session.rule.stage_two(session, split, weight)
    guarded = _Guarded(session, consistency, split, frozen)
    with classifier.backbone.register_forward_pre_hook(_keep_statistics):
        session.fit(guarded, lambda epoch: consistency.verdict, verdict=split)
    classifier.eval()
    say(
        f"Of {len(guarded.rows):,} labels held aside, wrong ones included, fine-tuning predicts "
        f"{guarded.agreement(guarded.logits):.1%} and the frozen head {guarded.agreement(guarded.frozen_logits):.1%}. "
        "By their probabilities, the "
        f"{'fine-tuned model' if guarded.wins else 'frozen head'} is the better, and is kept."
    )
    if guarded.wins:
        tuned = FineTuned(frozen=frozen, split=split, rows=guarded.rows, logits=guarded.logits)
        session.remembered("fine-tuned", None, lambda: tuned)
    else:
        classifier.encoder.requires_grad_(False)
    return consistency.verdict


def fine_tuned(session: Session) -> FineTuned | None:
    return session.remembered("fine-tuned", None, lambda: None)
