"""From a method's posterior to all that a run reports: calibration, the audit, and the held-out images' figures."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from cores_star.auditing.checks import audit
from cores_star.auditing.inputs import AuditInputs
from cores_star.common.console import say
from cores_star.engine.inputs import Inputs
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.adaptive_rule import Examination
from cores_star.methods.base import Session
from cores_star.methods.on_backbone import BackboneResult
from cores_star.methods.registry import METHODS
from cores_star.models.classifier import save_model
from cores_star.noise_model.fitted_model import save_noise_model
from cores_star.report.held_out import HeldOutScore
from cores_star.report.outcome import Outcome
from cores_star.run.results import model_findings
from cores_star.run.results.label_next import label_next
from cores_star.run.results.scoring import Scorer, class_accuracies
from cores_star.store.stacks import Stack

_AGREEMENT_IMAGES = 5000


def gather_findings(result: LabelPosterior | BackboneResult, session: Session, scorer: Scorer) -> Callable[[], Outcome]:
    """Does the work that all processes share. The result does the rest, and is for the main process alone."""
    inputs, data = session.inputs, scorer.data
    solved = result if isinstance(result, BackboneResult) else None
    posterior = result.posterior if isinstance(result, BackboneResult) else result
    posterior = session.with_alternatives(posterior).trusting(data.trusted)
    examination: Examination | None = session.rule.examine(session) if session.rule.examine else None
    say("Auditing the images.")
    if session.plan.model.frozen:
        model = model_findings.on_backbone(posterior, solved, session, scorer)
    else:
        model = model_findings.from_scratch(posterior, session, scorer)
    audited, calibration, held_features = model.audited, model.calibration, model.held_out_features
    agreement = None if scorer.held_out else _agreement(session)
    score = None if held_features is None else _score(session, scorer, examination, held_features, audited)

    def finish() -> Outcome:
        if examination:
            save_noise_model(session.folder.rule, examination.model)
        if examination and model.replaced:
            save_model(session.folder.frozen_model, model.replaced)
        findings = audit(audited)
        marked = np.isin(np.arange(len(data)), [row for finding in findings.values() for row in finding.remarks])
        return Outcome(
            config=session.plan,
            data=data,
            posterior=posterior,
            history=session.trainer.history,
            score_meaning=session.rule.score_meaning,
            sieved=METHODS[session.plan.method].stages > 0,
            accuracy_range=calibration.accuracy_range if calibration else None,
            agreement=agreement,
            findings=findings,
            typicality=np.where(posterior.clean, audited.typicality[0], -np.inf),
            held_out=score() if score else None,
            head=model.head,
            annotators=examination.annotators if examination else [],
            label_next=label_next(posterior, model.compared, data.trusted | marked, session.plan.budget),
            operating_point=inputs.classifier.spec.operating_point,
            left_to_a_person=calibration.left_to_a_person if calibration else None,
            warnings=calibration.warnings if calibration else [],
        )

    return finish


def _score(
    session: Session, scorer: Scorer, examination: Examination | None, features: Stack, audited: AuditInputs
) -> Callable[[], HeldOutScore]:
    """Training is over, so nothing of this can flow back into it."""
    held, inputs = scorer.data.held_out, scorer.held_out
    assert held is not None and inputs is not None
    first_labels = held.labels_before_review(session.data.class_names)
    if examination:
        posterior = examination.model.refitted(features, first_labels).posterior(features, held.labels)
    else:
        others = replace(session, inputs=inputs, data=replace(session.data, images=held.images, labels=held.labels))
        posterior = others.with_alternatives(others.judge())
    predicted, decided = scorer.predictions(), _decisions(inputs)
    return lambda: HeldOutScore(
        posterior=posterior.trusting(held.trusted),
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
