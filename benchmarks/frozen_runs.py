"""Our methods and cleanlab on a case's features. Ours run on the product's own loop."""

import copy
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve
from sklearn.model_selection import KFold
from sklearn.preprocessing import StandardScaler

from benchmarks.frozen_cases import Case
from benchmarks.sessions import bare_session, silence
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.data.dataset import TrainingData
from cores_star.engine.inputs import FrozenInputs
from cores_star.engine.runtime import open_runtime
from cores_star.engine.views import FeatureViews
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.registry import METHODS
from cores_star.models.classifier import Classifier
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.run.scoring import class_accuracies
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan

Figures = dict[str, float]
_STRENGTHS = np.geomspace(1e-4, 1, 9)
_MOST_TUNED_ON = 10_000


def detection(case: Case, verdict: Verdict) -> Figures:
    labelled = verdict.labelled
    wrong, flagged, scores = (case.labels != case.true)[labelled], verdict.flagged[labelled], verdict.scores[labelled]
    figures = {"wrong": wrong.mean(), "flagged": flagged.mean(), "estimate": scores.mean()}
    if wrong.any():
        precision, recall, _ = precision_recall_curve(wrong, scores)
        figures["best_f1"] = (2 * precision * recall / (precision + recall + 1e-12)).max()
        figures |= {"f1": f1_score(wrong, flagged), "precision": average_precision_score(wrong, scores)}
    if verdict.noise_rate_range is not None:
        figures["low"], figures["high"] = verdict.noise_rate_range
    return {name: float(value) for name, value in figures.items()}


def _accuracy(case: Case, predicted: np.ndarray) -> Figures:
    balanced = fmean(class_accuracies(predicted, case.test_labels).values())
    return {"accuracy": float((predicted == case.test_labels).mean()), "balanced": balanced}


def _plan(case: Case, flags: Settings) -> Plan:
    chosen = {"preset": "pretrained", "model.fine_tune": False, "threads": torch.get_num_threads()} | flags
    config = resolve_run({"data.name": "arrays"}, chosen, None, None, False, unused="allow")
    return make_plan(config, int((case.labels != UNLABELLED).sum()), case.classes)


def _unjudged_cross_entropy(session: Session) -> None:
    session.fit(Supervised(session))


def ours(case: Case, flags: Settings) -> Figures:
    plan, pretrained, count = _plan(case, flags), case.backbone.classifier, len(case.labels)
    names = [str(number) for number in range(case.classes)]
    data = TrainingData(images=case.images, labels=case.labels, ids=np.arange(count), class_names=names, source_size=0)
    with open_runtime(plan) as runtime, silence():
        classifier = Classifier(replace(pretrained.spec, class_names=names), pretrained.encoder[1]).to(runtime.device)
        untrained = copy.deepcopy(classifier.network.state_dict())
        inputs = FrozenInputs(
            classifier=classifier,
            images=case.images,
            plan=plan,
            runtime=runtime,
            fresh_weights=lambda: untrained,
            embed=lambda images, precision: FeatureViews(case.features, runtime.device, None),
            precision=plan.model.embedding,
        )
        with bare_session(data, inputs) as session:
            verdict = (_unjudged_cross_entropy if plan.method == "ce" else METHODS[plan.method].load())(session)
        predicted = classifier.classify(torch.tensor(case.test, device=runtime.device)).argmax(1).cpu().numpy()
    return _accuracy(case, predicted) | (detection(case, verdict) if verdict else {})


def cross_entropy(case: Case, seed: int) -> Figures:
    """With either stage's weight decay, whichever tests better: the baseline gets an advantage that we do not."""
    flags, plan = {"seed": seed, "method": "ce"}, _plan(case, {})
    decays = plan.sieve.optimiser.weight_decay, plan.consistency.optimiser.weight_decay
    runs = [ours(case, flags | {"sieve.optimiser.weight_decay": decay}) for decay in decays]
    return max(runs, key=lambda figures: figures["accuracy"])


def _tuned_regression(features: np.ndarray, labels: np.ndarray, seed: int) -> LogisticRegression:
    """With the regularisation that predicts the given labels best in three folds."""
    rows = np.random.default_rng(seed).permutation(len(labels))[:_MOST_TUNED_ON]
    search = LogisticRegressionCV(Cs=_STRENGTHS, cv=KFold(3), scoring="accuracy", tol=1e-3, refit=False)
    scores = next(iter(search.fit(features[rows], labels[rows]).scores_.values()))
    return LogisticRegression(C=_STRENGTHS[scores.mean(0).argmax()], tol=1e-3)


def cleanlab(case: Case, seed: int) -> Figures:
    """Find the issues in five folds of logistic regression, then retrain without them."""
    from cleanlab.classification import CleanLearning

    scaler = StandardScaler()
    features, test = scaler.fit_transform(case.features), scaler.transform(case.test)
    present, labels = np.unique(case.labels, return_inverse=True)
    model = _tuned_regression(features, labels, seed)
    learner = CleanLearning(model, seed=seed, find_label_issues_kwargs={"n_jobs": 1}).fit(features, labels)
    issues = learner.get_label_issues()
    clean, scores = ~issues["is_label_issue"].to_numpy(), 1 - issues["label_quality"].to_numpy()
    verdict = Verdict(labels=case.labels, clean=clean, scores=scores)
    return _accuracy(case, present[learner.predict(test)]) | detection(case, verdict)
