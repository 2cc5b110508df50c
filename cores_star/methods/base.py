"""What a method is given, what it returns, and what a rule supplies to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cores_star.data.dataset import UNLABELLED
from cores_star.engine.batching import cut, shuffled
from cores_star.engine.evaluation import logits_of
from cores_star.engine.objective import Batch, EpochType, Objective, Rows
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan


@dataclass(frozen=True)
class Verdict:
    """One entry per training image, on the CPU. An unlabelled image has score 0 and is not clean."""

    clean: Tensor
    scores: Tensor
    """Higher is more suspect."""
    logits: Tensor | None = None
    """What labels are suggested from. None: the final model's predictions."""

    @staticmethod
    def from_scores(scores: Tensor, labels: Tensor, threshold: float, logits: Tensor | None = None) -> "Verdict":
        scores, labelled = scores.cpu(), labels.cpu() != UNLABELLED
        return Verdict((scores <= threshold) & labelled, scores * labelled, logits)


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


@dataclass(frozen=True, kw_only=True)
class Session(ABC):
    """A run, as a method sees it."""

    plan: Plan
    rule: Rule
    network: nn.Module
    views: Views
    labels: Tensor
    """The given ones, on the CPU."""
    classes: int
    runtime: Runtime

    @abstractmethod
    def fit(self, objective: Objective, after_epoch: Callable[[int], Verdict | None] = lambda epoch: None) -> None:
        """Train the network, with log and checkpoints. A verdict that `after_epoch` returns is logged."""

    @abstractmethod
    def resumes(self, stage: str) -> bool: ...

    @abstractmethod
    def save_split(self, verdict: Verdict) -> None: ...

    @abstractmethod
    def load_split(self) -> Verdict: ...

    @abstractmethod
    def save_stage_one_weights(self) -> None: ...

    @abstractmethod
    def load_stage_two_weights(self) -> bool:
        """Whether they are stage one's, and not fresh ones."""

    @abstractmethod
    def predictions(self) -> Tensor:
        """The exported model's logits for every training image, on the CPU."""

    def logits(self) -> Tensor:
        """The network's, for every unchanged training image."""
        return logits_of(self.network, self.views, self.classes, self.runtime)

    def judge(self) -> Verdict:
        return self.rule.judge(self)

    def log_frequencies(self, kept: Tensor | None = None) -> Tensor:
        """Of the labels, with each sample counted by its entry in `kept`."""
        kept = self.labels != UNLABELLED if kept is None else kept
        counts = self.labels.clamp(min=0).bincount(kept.float(), self.classes) + 1
        return (counts / counts.sum()).log().to(self.views.device)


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
        shares = rows.real / rows.total
        return rows.index.to(self.device, non_blocking=True), shares.to(self.device, non_blocking=True)
