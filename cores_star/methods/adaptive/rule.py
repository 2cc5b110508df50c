"""The adaptive rule, put together."""

from functools import partial

from cores_star.common.verdict import Verdict
from cores_star.methods.adaptive.examination import examine_session
from cores_star.methods.adaptive.posterior import Posterior
from cores_star.methods.adaptive.stage_one import AdaptiveSieve, unsieved_epochs
from cores_star.methods.adaptive.stage_two import Blend, Relabelling, Reviewed, WeakView
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.methods.base import Rule, Session
from cores_star.settings.plan import Plan

# In the ablation, neither the regulariser nor a frozen backbone's strong views earned their cost.
_DEFAULTS = {"sieve.beta": 0.0, "augment.cached_views": 0, "model.features": "auto"}
_TARGETS: dict[str, type[Reviewed]] = {
    "verdict": Relabelling,
    "weak-view": WeakView,
    "blend": Blend,
    "posterior": Posterior,
}


def _extra_epochs(plan: Plan) -> int:
    """Judging a network's features takes a forward pass over all images, a third of an epoch's work."""
    unjudged = max(unsieved_epochs(plan) - 1, 0)
    passes = plan.sieve.epochs - unjudged + min(plan.consistency.reviews, plan.consistency.epochs)
    return 0 if plan.model.frozen else round(passes / 3)


def _stage_two(session: Session, split: Verdict, weight: float | None, tuning: Tuning) -> Reviewed:
    # The authors' splits and the paper's rule suggest no classes to learn.
    kind = WeakView if split.probabilities is None else _TARGETS[session.plan.consistency.targets]
    return kind(session, split, weight, tuning)


def adaptive_rule(tuning: Tuning) -> Rule:
    return Rule(
        stage_one=partial(AdaptiveSieve, tuning=tuning),
        stage_two=partial(_stage_two, tuning=tuning),
        judge=lambda session: examine_session(session, tuning).verdict,
        examine=partial(examine_session, tuning=tuning),
        defaults=lambda config, classes: _DEFAULTS,
        score_meaning="the estimated probability that the label is wrong; above 0.5 it is flagged",
        extra_epochs=_extra_epochs,
    )


ADAPTIVE = adaptive_rule(TUNING)
