"""From a method's verdict to all that a run reports: calibration, the audit, and the held-out images' figures."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import torch

from cores_star.auditing.checks import audit
from cores_star.auditing.inputs import AuditInputs
from cores_star.common.console import say
from cores_star.common.verdict import Verdict
from cores_star.engine.inputs import Inputs
from cores_star.methods.adaptive.examination import Examination
from cores_star.methods.adaptive.judge import save_judge
from cores_star.methods.base import Session
from cores_star.methods.fine_tuning import fine_tuned
from cores_star.methods.registry import METHODS
from cores_star.models.classifier import save_model
from cores_star.report.held_out import HeldOutScore
from cores_star.report.outcome import Outcome
from cores_star.run.calibration import calibrate
from cores_star.run.familiarity import familiarise
from cores_star.run.feature_choice import load_choice
from cores_star.run.label_next import label_next
from cores_star.run.scoring import Scorer, class_accuracies
from cores_star.store.run_folder import chosen_features
from cores_star.store.stacks import Stack

_AGREEMENT_IMAGES = 5000


def gather_findings(verdict: Verdict, session: Session, scorer: Scorer) -> Callable[[], Outcome]:
    """Does the work that all processes share. The result does the rest, and is for the main process alone."""
    inputs, held_out, data = session.inputs, scorer.held_out, scorer.data
    verdict = session.with_alternatives(verdict).trusting(data.trusted)
    sieved = METHODS[session.plan.method].stages > 0
    # A fine-tuned model's review echoes it and would flatter it, and its head was chosen for the split.
    tuned = fine_tuned(session)
    reference = tuned.split if tuned else verdict
    calibration = calibrate(session, reference) if sieved and reference.probabilities is not None else None
    head = _head(session, reference) if sieved and inputs.is_tuned else {}
    examination: Examination | None = session.rule.examine(session) if session.rule.examine else None
    say("Auditing the images.")
    held_features = held_out.features() if held_out else None
    audited = AuditInputs(
        data=data,
        verdict=verdict,
        features=inputs.output_features() if inputs.is_tuned else session.features(),
        in_sample=inputs.in_sample,
        held_out_features=held_out.output_features() if held_out and inputs.is_tuned else held_features,
        held_out_predictions=scorer.predictions() if held_out else None,
    )
    compared = audited.features if inputs.in_sample else inputs.head_features()
    familiarise(session, audited)
    agreement = None if held_out else _agreement(session)
    score = None if held_features is None else _score(session, scorer, examination, held_features, audited)

    def finish() -> Outcome:
        if examination:
            save_judge(session.folder.rule, examination.judge)
        if examination and tuned:
            save_model(session.folder.frozen_model, tuned.frozen)  # the rule reads its features
        findings = audit(audited)
        marked = np.isin(np.arange(len(data)), [row for finding in findings.values() for row in finding.remarks])
        return Outcome(
            config=session.plan,
            data=data,
            verdict=verdict,
            history=session.trainer.history,
            score_meaning=session.rule.score_meaning,
            sieved=sieved,
            in_sample=inputs.in_sample,
            estimated_accuracy=calibration.accuracy if calibration else None,
            agreement=agreement,
            findings=findings,
            typicality=np.where(verdict.clean, audited.typicality[0], -np.inf),
            held_out=score() if score else None,
            head=head,
            annotators=examination.annotators if examination else [],
            label_next=label_next(verdict, compared, data.trusted | marked, session.plan.budget),
            operating_point=inputs.classifier.spec.operating_point,
            left_to_a_person=calibration.left_to_a_person if calibration else None,
            warnings=calibration.warnings if calibration else [],
        )

    return finish


def _head(session: Session, verdict: Verdict) -> dict[str, Any]:
    features, head = load_choice(chosen_features(session.folder.split)), session.head_for(verdict)
    return {
        "features": features.pooling,
        "feature_scores": features.scores,
        "penalty": head.penalty,
        "balance": head.balance,
        "fine_tuned": not session.inputs.is_linear,
    }


def _score(
    session: Session, scorer: Scorer, examination: Examination | None, features: Stack, audited: AuditInputs
) -> Callable[[], HeldOutScore]:
    """Training is over, so nothing of this can flow back into it."""
    held, inputs = scorer.data.held_out, scorer.held_out
    assert held is not None and inputs is not None
    first_labels = held.labels_before_review(session.data.class_names)
    if examination:
        verdict = examination.judge.refitted(features, first_labels).verdict(features, held.labels)
    else:
        others = replace(session, inputs=inputs, data=replace(session.data, images=held.images, labels=held.labels))
        verdict = others.with_alternatives(others.judge())
    predicted, decided = scorer.predictions(), _decisions(inputs)
    return lambda: HeldOutScore(
        verdict=verdict.trusting(held.trusted),
        first_labels=first_labels,
        reviewed=held.trusted,
        predicted=predicted,
        decided=decided,
        leaked=audited.leaked,
        groups=audited.related[len(session.data) :],
    )


def _decisions(inputs: Inputs) -> np.ndarray | None:
    point = inputs.classifier.spec.operating_point
    return inputs.of_logits(lambda logits: point.decide(logits.softmax(1))).numpy() if point else None


def _agreement(session: Session) -> float:
    rows = session.data.labelled.nonzero()[0]
    rows = rows[:: 1 + len(rows) // _AGREEMENT_IMAGES]
    predicted = session.inputs.predictions(torch.tensor(rows))
    return fmean(class_accuracies(predicted, session.data.labels[rows]).values())
