"""From a method's verdict to all that a run reports: calibration, the audit, and figures without a test set."""

from collections.abc import Callable
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from cores_star.audit.checks import audit
from cores_star.audit.inputs import AuditInputs
from cores_star.common.console import say
from cores_star.common.verdict import Verdict
from cores_star.methods.base import Session
from cores_star.methods.registry import METHODS
from cores_star.report.outcome import Outcome
from cores_star.run.calibration import calibrate
from cores_star.run.scoring import Scorer, class_accuracies

_AGREEMENT_IMAGES = 5000


def gather_findings(verdict: Verdict, session: Session, scorer: Scorer) -> Callable[[], Outcome]:
    """Does the work that all processes share. The result does the rest, and is for the main process alone."""
    inputs, held_out = session.inputs, scorer.held_out
    verdict = session.with_alternatives(verdict).trusting(session.data.trusted)
    sieved, estimated_accuracy = METHODS[session.plan.method].stages > 0, None
    if sieved and inputs.is_linear and verdict.probabilities is not None:
        temperature, estimated_accuracy = calibrate(session, verdict)
        inputs.classifier.spec = replace(inputs.classifier.spec, temperature=temperature)
    say("Auditing the images.")
    audited = AuditInputs(
        data=scorer.data,
        verdict=verdict,
        features=inputs.features(),
        in_sample=inputs.in_sample,
        held_out_features=held_out.features() if held_out else None,
        held_out_predictions=held_out.predictions() if held_out else None,
    )
    agreement = None if held_out else _agreement(session)

    def finish() -> Outcome:
        return Outcome(
            config=session.plan,
            data=scorer.data,
            verdict=verdict,
            history=session.trainer.history,
            score_meaning=session.rule.score_meaning,
            sieved=sieved,
            in_sample=inputs.in_sample,
            estimated_accuracy=estimated_accuracy,
            agreement=agreement,
            findings=audit(audited),
            typicality=np.where(verdict.clean, audited.typicality[0], -np.inf),
        )

    return finish


def _agreement(session: Session) -> float:
    rows = session.data.labelled.nonzero()[0]
    rows = rows[:: 1 + len(rows) // _AGREEMENT_IMAGES]
    predicted = session.inputs.predictions(torch.tensor(rows))
    return fmean(class_accuracies(predicted, session.data.labels[rows]).values())
