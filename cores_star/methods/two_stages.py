"""The methods `star`, `clean-only` and `cores`. Each runs one of two pipelines, by the kind of model."""

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods import from_scratch, on_backbone
from cores_star.methods.base import Session

Result = LabelPosterior | on_backbone.BackboneResult


def star(session: Session) -> Result:
    return _both_stages(session, session.plan.consistency.weight)


def clean_only(session: Session) -> Result:
    return _both_stages(session, 0.0)


def cores(session: Session) -> Result:
    return on_backbone.stage_one(session) if session.plan.model.frozen else from_scratch.stage_one(session)


def _both_stages(session: Session, weight: float | None) -> Result:
    if session.plan.model.frozen:
        return on_backbone.both_stages(session, weight)
    return from_scratch.both_stages(session, weight)
