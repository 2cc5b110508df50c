"""What a method is given, and what a rule supplies to it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from augment.transfer import to_device
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.data.dataset import TrainingData
from cores_star.engine.batching import cut, shuffled
from cores_star.engine.evaluation import per_image
from cores_star.engine.inputs import Inputs
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Batch, EpochType, Objective, Rows
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.methods.head_search import HeadChoice, choose_head
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan
from cores_star.store.run_folder import RunFolder
from cores_star.store.stacks import Stack
from cores_star.store.tensor_files import digest

Result = TypeVar("Result")


@dataclass(frozen=True, kw_only=True)
class Rule:
    stage_one: Callable[["Session"], Any]
    stage_two: Callable[["Session", Verdict, float | None], Any]
    """The stages' objectives. Stage two's is made from the split and the consistency weight."""
    judge: Callable[["Session"], Verdict]
    """The verdict of a network that was trained without a sieve."""
    defaults: Callable[[Config, int], Settings]
    """Its values for settings that were left open, given the number of classes."""
    score_meaning: str
    extra_epochs: Callable[[Plan], int] = lambda plan: 0
    """What its work between epochs costs."""
    examine: Callable[["Session"], Any] | None = None
    """For a rule that is fitted to the labels: its `Examination` of them, with the network as it is."""


@dataclass(frozen=True, kw_only=True)
class Session:
    """A run, as a method sees it."""

    rule: Rule
    data: TrainingData
    """Without true labels and held-out images."""
    inputs: Inputs
    trainer: Trainer
    folder: RunFolder
    observe: Callable[[Objective, int, Verdict | None], dict[str, Any]] = lambda objective, epoch, verdict: {}
    """Figures for the log, after each epoch."""
    memory: dict[str, tuple[object, Any]] = field(default_factory=dict, init=False)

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
        after_epoch: Callable[[int], Verdict | None] = lambda epoch: None,
        *,
        network: nn.Module | None = None,
        verdict: Verdict | None = None,
    ) -> None:
        """Train the network, or another that holds it. A verdict that `after_epoch` returns is logged.

        `verdict` is the one that training starts from. Without one, a head is tuned for the given labels.
        """

        def figures(epoch: int) -> dict[str, Any]:
            return self.observe(objective, epoch, after_epoch(epoch))

        network, shift, penalty = self.network if network is None else network, objective.logit_shift(), 0.0
        if self.inputs.is_tuned:
            head = self.head_for(verdict or Verdict.from_scores(self.data.labels, np.zeros(len(self.data)), 0))
            shift, penalty = head.shift if verdict else shift, head.penalty
            if verdict:
                head.start(self.inputs.classifier.head)
        self.inputs.classifier.logit_shift.copy_(shift)
        self.trainer.fit(network, self.inputs.parameter_groups(network, penalty), objective, figures)

    def remembered(self, name: str, key: object, work: Callable[[], Result]) -> Result:
        """The last result of that name, if it had this key."""
        if name not in self.memory or self.memory[name][0] != key:
            self.memory[name] = key, work()
        return self.memory[name][1]

    def features(self) -> Stack:
        return self.remembered("features", self.features_key(), self.inputs.features)

    def features_key(self) -> str:
        """It changes when they do."""
        return digest(self.network.state_dict()) if self.inputs.in_sample else ""

    def head_for(self, verdict: Verdict) -> HeadChoice:
        def choose() -> HeadChoice:
            return choose_head(self.inputs.head_features(), verdict, self.classes, all_folds=self.plan.require.asked)

        return self.remembered("head", verdict.scores.tobytes(), lambda: self.runtime.on_main(choose))

    def judge(self) -> Verdict:
        return self.rule.judge(self)

    def per_image(self, work: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`work(logits, labels)` of the exported model on every unchanged training image, on the CPU."""
        shift, labels = self.inputs.classifier.logit_shift, self.labels.to(self.views.device)

        def of_batch(batch: Tensor, rows: Tensor) -> Tensor:
            return work(self.network(batch) + shift.to(batch.device), labels[rows])

        return per_image(of_batch, self.views, self.runtime)

    def with_alternatives(self, verdict: Verdict) -> Verdict:
        """Where the rule names none, the model does."""
        if verdict.alternatives is not None:
            return verdict

        def best_other(logits: Tensor, labels: Tensor) -> Tensor:
            given = labels[:, None] == torch.arange(self.classes, device=labels.device)
            return logits.masked_fill(given, -torch.inf).argmax(1, keepdim=True)

        return replace(verdict, alternatives=self.per_image(best_other).numpy())


def equal_compute_epochs(plan: Plan, rule: Rule) -> int:
    """Epochs of cross-entropy that cost as much as both stages. The paper's baseline runs as long as its stage one."""
    if plan.preset == "paper":
        return plan.sieve.epochs
    return plan.sieve.epochs + plan.consistency.epochs + rule.extra_epochs(plan)


class LabelledObjective(Objective[EpochType]):
    """By default it has stage one's optimiser and batch size, and the compute of both stages."""

    def __init__(self, session: Session) -> None:
        self.session, self.plan, self.views, self.device = session, session.plan, session.views, session.views.device
        self.epochs, self.optimiser = equal_compute_epochs(self.plan, session.rule), self.plan.sieve.optimiser
        self.labels = session.labels.to(self.device)
        self.labelled = (session.labels != UNLABELLED).nonzero()[:, 0]

    def shuffled_batches(self, generator: torch.Generator) -> list[Batch]:
        return [(rows,) for rows in cut(shuffled(self.labelled, generator), self.plan.sieve.batch_size, generator)]

    def on_device(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """The rows' indices, and each one's share of the batch mean."""
        return to_device(rows.index, self.device), to_device(rows.real / rows.total, self.device)


def verdict_state(verdict: Verdict) -> dict[str, Tensor]:
    """For a checkpoint. The labels are the data's."""
    return {name: torch.tensor(values) for name, values in verdict.arrays().items() if name != "labels"}


def restored_verdict(state: dict[str, Tensor], session: Session) -> Verdict:
    return Verdict.from_arrays({name: values.numpy() for name, values in state.items()}, labels=session.data.labels)
