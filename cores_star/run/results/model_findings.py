"""What each of the two pipelines knows of its trained model, for the audit and the report."""

from dataclasses import dataclass, field
from typing import Any

from cores_star.auditing.inputs import AuditInputs
from cores_star.engine.inputs import FrozenInputs
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.on_backbone import BackboneResult
from cores_star.models.classifier import Classifier
from cores_star.run.calibrating.calibration import Calibration, calibrate
from cores_star.run.calibrating.familiarity import familiarise
from cores_star.run.feature_choice import load_choice
from cores_star.run.results.scoring import Scorer
from cores_star.store.run_folder import chosen_features
from cores_star.store.stacks import Stack


@dataclass(frozen=True, kw_only=True)
class ModelFindings:
    audited: AuditInputs
    compared: Stack
    """The features over which the images to label next are spread."""
    held_out_features: Stack | None
    """Those by which the rule judges the held-out labels."""
    calibration: Calibration | None = None
    head: dict[str, Any] = field(default_factory=dict)
    replaced: Classifier | None = None
    """The frozen model that fine-tuning has replaced. The rule reads its features."""


def from_scratch(posterior: LabelPosterior, session: Session, scorer: Scorer) -> ModelFindings:
    held_out_features = scorer.held_out.features() if scorer.held_out else None
    audited = AuditInputs(
        data=scorer.data,
        posterior=posterior,
        features=session.features(),
        in_sample=True,
        held_out_features=held_out_features,
        held_out_predictions=scorer.predictions() if scorer.held_out else None,
    )
    return ModelFindings(audited=audited, compared=audited.features, held_out_features=held_out_features)


def on_backbone(
    posterior: LabelPosterior, result: BackboneResult | None, session: Session, scorer: Scorer
) -> ModelFindings:
    """A baseline has no `result`: its head was trained, and not chosen by cross-validation."""
    inputs, held_out, fine_tuned = session.inputs, scorer.held_out, result and result.fine_tuned
    assert isinstance(inputs, FrozenInputs)
    calibration = calibrate(session, result) if result and result.split.probabilities is not None else None
    audited = AuditInputs(
        data=scorer.data,
        posterior=posterior,
        features=inputs.output_features(),
        in_sample=False,
        held_out_features=held_out.output_features() if isinstance(held_out, FrozenInputs) else None,
        held_out_predictions=scorer.predictions() if held_out else None,
    )
    familiarise(session, audited, features_moved=bool(fine_tuned))
    return ModelFindings(
        audited=audited,
        compared=inputs.head_features(),
        held_out_features=held_out.features() if held_out else None,
        calibration=calibration,
        head=_head(session, result) if result else {},
        replaced=fine_tuned.frozen if fine_tuned else None,
    )


def _head(session: Session, result: BackboneResult) -> dict[str, Any]:
    chosen = chosen_features(session.folder.split)  # raw features are not chosen
    return {
        "features": session.inputs.classifier.spec.pooling,
        "feature_scores": load_choice(chosen).scores if chosen.exists() else {},
        "penalty": result.head.penalty,
        "balance": result.head.balance,
        "fine_tuned": result.fine_tuned is not None,
    }
