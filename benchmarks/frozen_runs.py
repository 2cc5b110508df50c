"""Our methods and cleanlab on a case's features. Ours run on the product's own loop."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import average_precision_score, f1_score, precision_recall_curve
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from benchmarks.frozen_cases import Case
from benchmarks.sessions import bare_session, silence
from cores_star.data.dataset import TrainingData
from cores_star.engine.inputs import FrozenInputs
from cores_star.engine.runtime import open_runtime
from cores_star.engine.views import FeatureViews
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.registry import METHODS
from cores_star.models.classifier import Classifier
from cores_star.run.feature_choice import choose_features
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.run.results.scoring import class_accuracies
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan

Figures = dict[str, float]
_PENALTIES = np.geomspace(1e4, 1, 9)
_MOST_TUNED_ON = 10_000


def detection(case: Case, posterior: LabelPosterior) -> Figures:
    labelled = posterior.labelled
    wrong, flagged, scores = (
        (case.labels != case.true)[labelled],
        posterior.flagged[labelled],
        posterior.scores[labelled],
    )
    figures = {"wrong": wrong.mean(), "flagged": flagged.mean(), "estimate": scores.mean()}
    if wrong.any():
        precision, recall, _ = precision_recall_curve(wrong, scores)
        figures["best_f1"] = (2 * precision * recall / (precision + recall + 1e-12)).max()
        figures |= {"f1": f1_score(wrong, flagged), "precision": average_precision_score(wrong, scores)}
    if posterior.noise_rate_range is not None:
        figures["low"], figures["high"] = posterior.noise_rate_range
    return {name: float(value) for name, value in figures.items()}


def accuracy(case: Case, predicted: np.ndarray) -> Figures:
    balanced = fmean(class_accuracies(predicted, case.test_labels).values())
    return {"accuracy": float((predicted == case.test_labels).mean()), "balanced": balanced}


def _plan(case: Case, flags: Settings) -> Plan:
    chosen = {"preset": "pretrained", "model.fine_tune": False, "threads": torch.get_num_threads()} | flags
    config = resolve_run({"data.name": "arrays"}, chosen, None, None, False, check_unused=False)
    return make_plan(config, int((case.labels != UNLABELLED).sum()), case.classes)


def training_data(case: Case) -> TrainingData:
    names, ids = [str(number) for number in range(case.classes)], np.arange(len(case.labels))
    return TrainingData(images=case.images, labels=case.labels, ids=ids, class_names=names, source_size=0)


@contextmanager
def frozen_session(case: Case, flags: Settings, data: TrainingData | None = None) -> Iterator[Session]:
    plan, widest, data = _plan(case, flags), case.backbone.classifier, data or training_data(case)
    with open_runtime(plan) as runtime, silence():
        classifier = Classifier(replace(widest.spec, class_names=data.class_names), widest.backbone).to(runtime.device)
        choice = choose_features(case.pooled, data, classifier, plan.model.features, "")
        classifier = classifier.projecting(choice.pooling, choice.projection)
        untrained = copy.deepcopy(classifier.network.state_dict())
        inputs = FrozenInputs(
            classifier=classifier,
            images=case.images,
            plan=plan,
            runtime=runtime,
            fresh_weights=lambda: untrained,
            embed=lambda images, precision: FeatureViews(case.pooled, runtime.device),
            precision=plan.model.embedding,
        )
        with bare_session(data, inputs) as session:
            yield session


@torch.no_grad()
def test_logits(case: Case, session: Session) -> torch.Tensor:
    classifier = session.inputs.classifier
    return classifier.classify(classifier.projection(torch.tensor(case.test_pooled).to(session.runtime.device))).cpu()


def ours(case: Case, flags: Settings) -> Figures:
    with frozen_session(case, flags) as session:
        posterior = METHODS[session.plan.method].load()(session).posterior
        predicted, pooling = test_logits(case, session).argmax(1).numpy(), session.inputs.classifier.spec.pooling
    return accuracy(case, predicted) | detection(case, posterior) | {"pooled": float(pooling != "output")}


def _standardised(case: Case) -> tuple[np.ndarray, np.ndarray]:
    scaler = StandardScaler()
    return scaler.fit_transform(case.features), scaler.transform(case.test)


def _tuned_regression(features: np.ndarray, labels: np.ndarray, seed: int) -> LogisticRegression:
    """With the regularisation that predicts the given labels best in three folds."""
    rows = np.random.default_rng(seed).permutation(len(labels))[:_MOST_TUNED_ON]
    search = LogisticRegressionCV(alphas=_PENALTIES, cv=KFold(3), scoring="accuracy", tol=1e-3, refit=False)
    scores = search.fit(features[rows], labels[rows]).scores_
    return LogisticRegression(alpha=search.alphas_[scores.mean(0).argmax()], tol=1e-3)


def cross_entropy(case: Case, seed: int) -> Figures:
    """Logistic regression on all labels."""
    features, test = _standardised(case)
    return accuracy(case, _tuned_regression(features, case.labels, seed).fit(features, case.labels).predict(test))


def out_of_sample_probabilities(case: Case, seed: int) -> np.ndarray:
    """Of logistic regression: in five folds for the labelled images, and from all of those for the others."""
    features, known = _standardised(case)[0], case.labels != UNLABELLED
    model, present = _tuned_regression(features[known], case.labels[known], seed), np.unique(case.labels[known])
    found = np.zeros((len(features), case.classes))
    found[:, present] = model.fit(features[known], case.labels[known]).predict_proba(features)
    folds = KFold(5, shuffle=True, random_state=seed)
    found[np.ix_(known, present)] = cross_val_predict(
        model, features[known], case.labels[known], cv=folds, method="predict_proba"
    )
    return found


def cleanlab(case: Case, seed: int) -> Figures:
    """Find the issues in five folds of logistic regression, then retrain without them."""
    from cleanlab.classification import CleanLearning

    features, test = _standardised(case)
    present, labels = np.unique(case.labels, return_inverse=True)
    model = _tuned_regression(features, labels, seed)
    learner = CleanLearning(model, seed=seed, find_label_issues_kwargs={"n_jobs": 1}).fit(features, labels)
    issues = learner.get_label_issues()
    clean, scores = ~issues["is_label_issue"].to_numpy(), 1 - issues["label_quality"].to_numpy()
    posterior = LabelPosterior(labels=case.labels, clean=clean, scores=scores)
    return accuracy(case, present[learner.predict(test)]) | detection(case, posterior)
