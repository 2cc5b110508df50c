"""Our methods and cleanlab on a case's features. Ours run on the product's own loop, and write nothing."""

import contextlib
import copy
import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean
from unittest.mock import Mock

import numpy as np
import torch
from sklearn.metrics import average_precision_score, f1_score
from torch import Tensor, nn

from benchmarks.frozen_cases import Case
from cores_star.common.verdict import UNLABELLED
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Objective
from cores_star.engine.runtime import open_runtime
from cores_star.methods.base import Session, Verdict
from cores_star.methods.registry import METHODS, RULES
from cores_star.models.classifier import linear_head
from cores_star.models.pair import Pair
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.run.scoring import class_accuracies
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan

Figures = dict[str, float]


@dataclass(frozen=True, kw_only=True)
class _InMemory(Session):
    splits: list[Verdict] = field(default_factory=list)

    def fit(self, objective: Objective, after_epoch: Callable[[int], Verdict | None] = lambda epoch: None) -> None:
        def observe(epoch: int) -> Figures:
            after_epoch(epoch)
            return {}

        Trainer(self.plan, self.runtime, board=Mock(), checkpoints=Mock()).fit(self.network, objective, observe)

    def resumes(self, stage: str) -> bool:
        return False

    def save_split(self, verdict: Verdict) -> None:
        self.splits.append(verdict)

    def load_split(self) -> Verdict:
        return self.splits[0]

    def save_stage_one_weights(self) -> None:
        """They stay in the network."""

    def for_stage_two(self) -> Session:
        return self

    def with_peer(self) -> Session:
        return replace(self, network=Pair(self.network, copy.deepcopy(self.network)))

    def logit_shift(self) -> Tensor:
        return torch.zeros(())

    def judge(self) -> Verdict:
        """Of the baseline, only the accuracy is wanted."""
        return Verdict(torch.ones(len(self.labels), dtype=torch.bool), torch.zeros(len(self.labels)))


def _figures(case: Case, predicted: np.ndarray, flagged: np.ndarray, scores: np.ndarray) -> Figures:
    labelled = case.labels != UNLABELLED
    wrong, flagged, scores = (case.labels != case.true)[labelled], flagged[labelled], scores[labelled]
    gaps = np.bincount((10 * scores).astype(int).clip(0, 9), scores - wrong)
    figures = {
        "wrong": wrong.mean(),
        "accuracy": (predicted == case.test_labels).mean(),
        "balanced": fmean(class_accuracies(predicted, case.test_labels).values()),
        "flagged": flagged.mean(),
        "estimate": scores.mean(),
        "calibration": np.abs(gaps).sum() / len(scores),
    }
    if wrong.any():
        figures |= {"f1": f1_score(wrong, flagged), "precision": average_precision_score(wrong, scores)}
    return {name: float(value) for name, value in figures.items()}


def _plan(case: Case, flags: Settings) -> Plan:
    chosen = {"preset": "pretrained", "model.fine_tune": False, "threads": torch.get_num_threads()} | flags
    config = resolve_run({"data.name": "arrays"}, chosen, None, None, False)
    return make_plan(config, int((case.labels != UNLABELLED).sum()), len(case.groups))


def ours(case: Case, flags: Settings) -> Figures:
    plan, classes, device = _plan(case, flags), len(case.groups), case.views.device
    views = case.views if plan.augment.cached_views else type(case.views)(case.views.features, device, None)
    network = nn.Sequential(linear_head(case.test.shape[1], classes)).to(device)
    with open_runtime(plan) as runtime, contextlib.redirect_stdout(io.StringIO()):
        rule, labels = RULES[plan.sieve.rule].load(), torch.from_numpy(case.labels)
        verdict = METHODS[plan.method].load()(
            _InMemory(
                plan=plan, rule=rule, network=network, views=views, labels=labels, classes=classes, runtime=runtime
            )
        )
    return _figures(case, network(case.test).argmax(1).cpu().numpy(), ~verdict.clean.numpy(), verdict.scores.numpy())


def cross_entropy(case: Case, seed: int) -> Figures:
    """With either stage's weight decay, whichever tests better: the baseline gets an advantage that we do not."""
    flags, plan = {"seed": seed, "method": "ce"}, _plan(case, {})
    decays = plan.sieve.optimiser.weight_decay, plan.consistency.optimiser.weight_decay
    runs = [ours(case, flags | {"sieve.optimiser.weight_decay": decay}) for decay in decays]
    return max(runs, key=lambda figures: figures["accuracy"])


def cleanlab(case: Case, seed: int) -> Figures:
    """Find the issues in five folds of logistic regression, then retrain without them."""
    from cleanlab.classification import CleanLearning
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    features, test = scaler.fit_transform(case.views.features[:]), scaler.transform(case.test.cpu())
    present, labels = np.unique(case.labels, return_inverse=True)
    # The better of 0.001 and 0.01 for cleanlab, on CIFAR-10N and on the others.
    model = LogisticRegression(C=0.001 if len(present) == 10 and len(labels) > 5000 else 0.01, tol=1e-3)
    learner = CleanLearning(model, seed=seed, find_label_issues_kwargs={"n_jobs": 1}).fit(features, labels)
    issues = learner.get_label_issues()
    flagged, scores = issues["is_label_issue"].to_numpy(), 1 - issues["label_quality"].to_numpy()
    return _figures(case, present[learner.predict(test)], flagged, scores)
