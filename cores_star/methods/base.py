"""What a method is given, and what its objectives have in common."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.data.dataset import TrainingData
from cores_star.engine.batching import cut, shuffled
from cores_star.engine.evaluation import per_image
from cores_star.engine.inputs import Inputs
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Batch, Epoch, Objective, View
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.methods.head_search import choose_head
from cores_star.settings.plan import Plan
from cores_star.store.run_folder import RunFolder
from cores_star.store.stacks import Stack


@dataclass(frozen=True, kw_only=True)
class Rule:
    """How labels are judged, for the split and for the list of wrong ones."""

    judge: Callable[["Session"], LabelPosterior]
    """The posterior of the network as it is."""
    score_meaning: str
    examine: Callable[["Session"], Any] | None = None
    """For a rule that is fitted to the labels: its `Examination` of them, with the network as it is. Without
    one, the split is that of the sieve's own scores."""


@dataclass(frozen=True, kw_only=True)
class Session:
    """A run, as a method sees it."""

    rule: Rule
    data: TrainingData
    """Without true labels and held-out images."""
    inputs: Inputs
    trainer: Trainer
    folder: RunFolder
    observe: Callable[[str, bool, LabelPosterior | None], dict[str, Any]] = lambda stage, is_last, posterior: {}
    """Figures for the log, after each epoch."""
    _cache: dict[str, tuple[object, Any]] = field(default_factory=dict, init=False)

    @property
    def plan(self) -> Plan:
        return self.trainer.plan

    @property
    def runtime(self) -> Runtime:
        return self.trainer.runtime

    @property
    def network(self) -> nn.Module:
        return self.inputs.network

    @property
    def views(self) -> Views:
        return self.inputs.views

    @property
    def classes(self) -> int:
        return self.data.classes

    @cached_property
    def labels(self) -> Tensor:
        """The given ones, on the CPU."""
        return torch.from_numpy(self.data.labels)

    def fit(
        self,
        objective: Objective,
        after_epoch: Callable[[int], LabelPosterior | None] = lambda epoch: None,
        *,
        network: nn.Module | None = None,
        head_penalty: float | None = None,
    ) -> None:
        """Train the network, or another that holds it. A posterior that `after_epoch` returns is logged.

        Without a `head_penalty`, a frozen backbone's head gets the one that suits the given labels.
        """

        def figures(epoch: int) -> dict[str, Any]:
            self.inputs.classifier.logit_shift.copy_(objective.logit_shift())
            return self.observe(objective.name, epoch == objective.epochs - 1, after_epoch(epoch))

        network = self.network if network is None else network
        penalty = self._penalty_for_given_labels() if head_penalty is None else head_penalty
        self.trainer.fit(network, self.inputs.parameter_groups(network, penalty), objective, figures)
        self.inputs.classifier.logit_shift.copy_(objective.logit_shift())  # a resumed stage may have had no epoch left

    def _penalty_for_given_labels(self) -> float:
        if not self.plan.model.frozen:
            return 0.0
        given = LabelPosterior.from_scores(self.data.labels, np.zeros(len(self.data)), 0)
        return self.runtime.on_main(lambda: choose_head(self.inputs.head_features(), given, self.classes).penalty)

    def cached[Result](self, name: str, work: Callable[[], Result]) -> Result:
        """For work on the features. It is done again only once they have changed."""
        key = self.inputs.features_key()
        if name not in self._cache or self._cache[name][0] != key:
            self._cache[name] = key, work()
        return self._cache[name][1]

    def features(self) -> Stack:
        return self.cached("features", self.inputs.features)

    def judge(self) -> LabelPosterior:
        return self.rule.judge(self)

    def per_image(self, work: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`work(logits, labels)` of the exported model on every unchanged training image, on the CPU."""
        shift, labels = self.inputs.classifier.logit_shift, self.labels.to(self.views.device)

        def of_batch(batch: Tensor, rows: Tensor) -> Tensor:
            return work(self.network(batch) + shift.to(batch.device), labels[rows])

        return per_image(of_batch, self.views, self.runtime)

    def with_alternatives(self, posterior: LabelPosterior) -> LabelPosterior:
        """Where the rule names none, the model does."""
        if posterior.alternatives is not None:
            return posterior

        def best_other(logits: Tensor, labels: Tensor) -> Tensor:
            given = labels[:, None] == torch.arange(self.classes, device=labels.device)
            return logits.masked_fill(given, -torch.inf).argmax(1, keepdim=True)

        return replace(posterior, alternatives=self.per_image(best_other).numpy())


def equal_compute_epochs(plan: Plan) -> int:
    """Epochs of cross-entropy that cost as much as both stages. The paper's baseline runs as long as its stage one."""
    if plan.preset == "paper":
        return plan.sieve.epochs
    # Each re-scoring, the one that opens stage two and the split take a forward pass, a third of an epoch's work.
    passes = 0 if plan.model.frozen else min(plan.consistency.reviews, plan.consistency.epochs) + 2
    return plan.sieve.epochs + plan.consistency.epochs + round(passes / 3)


class LabelledObjective[EpochType: Epoch](Objective[EpochType]):
    """By default it has stage one's optimiser, views and batch size, and the compute of both stages."""

    def __init__(self, session: Session) -> None:
        self.session, self.plan, self.views, self.device = session, session.plan, session.views, session.views.device
        self.epochs, self.optimiser = equal_compute_epochs(self.plan), self.plan.sieve.optimiser
        self.labels = session.labels.to(self.device)
        self.labelled = (session.labels != UNLABELLED).nonzero()[:, 0]

    def shuffled_batches(self, generator: torch.Generator) -> list[Batch]:
        return [(rows,) for rows in cut(shuffled(self.labelled, generator), self.plan.sieve.batch_size, generator)]

    def views_of(self, part: int) -> tuple[View, ...]:
        return (self.views.strong if self.plan.sieve.strong_views else self.views.weak,)


def posterior_state(posterior: LabelPosterior) -> dict[str, Tensor]:
    """For a checkpoint. The labels are the data's."""
    return {name: torch.tensor(values) for name, values in posterior.arrays().items() if name != "labels"}


def restored_posterior(state: dict[str, Tensor], session: Session) -> LabelPosterior:
    return LabelPosterior.from_arrays(
        {name: values.numpy() for name, values in state.items()}, labels=session.data.labels
    )
