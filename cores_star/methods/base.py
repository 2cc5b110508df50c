"""What a method is given, what it returns, and what a rule supplies to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from augment.transfer import to_device
from cores_star.data.dataset import UNLABELLED
from cores_star.engine.batching import cut, shuffled
from cores_star.engine.evaluation import features_of, per_image
from cores_star.engine.objective import Batch, EpochType, Objective, Rows
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, Views
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan
from cores_star.store.stacks import Stack


@dataclass(frozen=True)
class Verdict:
    """One entry per training image, on the CPU. An unlabelled image has score 0 and is not clean."""

    clean: Tensor
    scores: Tensor
    """Higher is more suspect."""
    alternatives: Tensor | None = None
    """The likeliest class other than the label. None or -1: as the final model predicts."""
    chances: Tensor | None = None
    """The probability that the alternative is the true class."""
    evidence: Tensor | None = None
    """How well the classes could be told apart: 0 for no better than by guessing, 1 for perfectly. -1: unknown."""

    @staticmethod
    def from_scores(scores: Tensor, labels: Tensor, threshold: float, **more: Any) -> "Verdict":
        scores, labelled = scores.cpu(), labels.cpu() != UNLABELLED
        return Verdict((scores <= threshold) & labelled, scores * labelled, **more)

    def details(self) -> dict[str, Tensor]:
        """Those of the optional fields that it has."""
        optional = {"alternatives": self.alternatives, "chances": self.chances, "evidence": self.evidence}
        return {name: value for name, value in optional.items() if value is not None}

    def completed(self) -> "Verdict":
        """With a value that means "unknown" for each detail that it lacks, so that a checkpoint has a place for it."""
        unknown = torch.full(self.scores.shape, -1), torch.zeros(self.scores.shape), torch.tensor(-1.0)
        return replace(Verdict(self.clean, self.scores, *unknown), **self.details())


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
    trusted: Tensor | None = None
    """Which labels a person has vouched for."""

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
    def for_stage_two(self) -> "Session":
        """With stage one's weights or fresh ones, and with the backbone thawed if it is to be fine-tuned."""

    @abstractmethod
    def with_peer(self) -> "Session":
        """Whose network is a `Pair` of this one, which is scored and exported, and one with other first weights."""

    @abstractmethod
    def logit_shift(self) -> Tensor:
        """What the exported model adds to the network's logits."""

    def per_image(self, work: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """`work(logits, labels)` of the exported model on every unchanged training image, on the CPU."""
        shift, labels = self.logit_shift().to(self.views.device), self.labels.to(self.views.device)
        return per_image(
            lambda inputs, rows: work(self.network(inputs) + shift, labels[rows]), self.views, self.runtime
        )

    def features(self) -> Stack:
        """For every unchanged training image: a frozen backbone's, or what the network's head is given."""
        if isinstance(self.views, FeatureViews):
            return self.views.features
        return features_of(self.network, self.views, self.classes, self.runtime)

    def with_alternatives(self, verdict: Verdict) -> Verdict:
        if verdict.alternatives is not None and (verdict.alternatives >= 0).all():
            return verdict

        def best_other(logits: Tensor, labels: Tensor) -> Tensor:
            given = labels[:, None] == torch.arange(self.classes, device=labels.device)
            return logits.masked_fill(given, -torch.inf).argmax(1)

        return replace(verdict, alternatives=self.per_image(best_other))

    def trusting(self, verdict: Verdict) -> Verdict:
        """No label that a person has vouched for is flagged. Under every rule, a score of 0 is one to keep."""
        if self.trusted is None:
            return verdict
        scores = verdict.scores.where(~self.trusted, verdict.scores.clamp(max=0))
        chances = None if verdict.chances is None else verdict.chances * ~self.trusted
        return replace(verdict, clean=verdict.clean | self.trusted, scores=scores, chances=chances)

    def judge(self) -> Verdict:
        return self.rule.judge(self)

    def log_frequencies(self) -> Tensor:
        counts = self.labels[self.labels != UNLABELLED].bincount(minlength=self.classes) + 1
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
        return to_device(rows.index, self.device), to_device(rows.real / rows.total, self.device)
