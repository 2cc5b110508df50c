"""From a method's verdict to all that a run reports: calibration, the audit, and figures without a test set."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from cores_star.audit.checks import audit
from cores_star.audit.material import Material
from cores_star.common.console import say
from cores_star.data.dataset import TrainingData
from cores_star.engine.checkpoints import History
from cores_star.engine.views import PixelViews, Views
from cores_star.methods.base import Session, Verdict
from cores_star.methods.registry import METHODS
from cores_star.models.classifier import Classifier
from cores_star.report.outcome import Outcome
from cores_star.run.calibration import calibrate
from cores_star.run.scoring import Scorer, class_accuracies, predictions_of
from cores_star.store.stacks import Stack

_AGREEMENT_IMAGES = 5000


def gather_findings(
    verdict: Verdict, session: Session, classifier: Classifier, scorer: Scorer, history: History
) -> Callable[[], Outcome]:
    """Does the work that all processes share. The result does the rest, and is for the main process alone."""
    plan, data = session.plan, scorer.data
    say("Auditing the images.")
    verdict = session.trusting(session.with_alternatives(verdict))
    features, held_out_features, predictions, agreement = session.features(), None, None, None
    if data.held_out and scorer.held_out:
        held_out_features = replace(session, views=scorer.held_out).features()
        views = _final_views(session, scorer.held_out, data.held_out.images)
        predictions = predictions_of(classifier, views, session.runtime)
    else:
        agreement = _agreement(session, classifier, data)

    def finish() -> Outcome:
        found, sieved = verdict.completed().details(), METHODS[plan.method].stages > 0
        evidence, estimate = float(found["evidence"]) if found["evidence"] >= 0 else None, None
        if sieved and evidence is not None and plan.model.frozen and not plan.model.fine_tune:
            temperature, estimate = calibrate(session, verdict)
            classifier.spec = replace(classifier.spec, temperature=temperature)
        material = Material(
            data=data,
            features=features,
            pretrained=plan.model.frozen,
            clean=verdict.clean.numpy(),
            scores=verdict.scores.numpy(),
            held_out_features=held_out_features,
            held_out_predictions=predictions,
        )
        return Outcome(
            config=plan,
            data=data,
            clean=material.clean,
            scores=material.scores,
            alternatives=found["alternatives"].numpy(),
            evidence=evidence,
            history=history,
            score_meaning=session.rule.score_meaning,
            sieved=sieved,
            estimated_accuracy=estimate,
            agreement=agreement,
            findings=audit(material),
            typicality=np.where(material.clean, material.typicality[0], -np.inf),
        )

    return finish


def _final_views(session: Session, views: Views, images: Stack) -> Views:
    """Cached features are not those of a backbone that has been fine-tuned since."""
    return PixelViews(images, session.plan.augment, views.device) if session.plan.model.fine_tune else views


def _agreement(session: Session, classifier: Classifier, data: TrainingData) -> float:
    rows = data.labelled.nonzero()[0]
    rows, views = rows[:: 1 + len(rows) // _AGREEMENT_IMAGES], _final_views(session, session.views, data.images)
    predicted = predictions_of(classifier, views, session.runtime, torch.tensor(rows))
    return fmean(class_accuracies(predicted, data.labels[rows]).values())
