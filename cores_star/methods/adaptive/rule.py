"""The adaptive rule, put together."""

from functools import partial

from cores_star.methods.adaptive.scores import THRESHOLD, adaptive_scores
from cores_star.methods.adaptive.stage_one import AdaptiveSieve
from cores_star.methods.adaptive.stage_two import AdaptiveConsistency
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.methods.base import Rule, Session, Verdict
from cores_star.settings.plan import Plan


def _judge(session: Session, tuning: Tuning) -> Verdict:
    logits = (session.logits() - session.log_frequencies()).cpu()  # the rule fits the frequencies itself
    scores = adaptive_scores(logits, session.labels, "final", tuning)[0]
    return Verdict.from_scores(scores, session.labels, THRESHOLD, logits)


def _extra_epochs(plan: Plan) -> int:
    """A review or a warm start is a forward pass over all images, a third of an epoch's work."""
    return round((min(plan.consistency.reviews, plan.consistency.epochs) + plan.consistency.warm_start) / 3)


def adaptive_rule(tuning: Tuning) -> Rule:
    return Rule(
        stage_one=partial(AdaptiveSieve, tuning=tuning),
        stage_two=partial(AdaptiveConsistency, tuning=tuning),
        judge=partial(_judge, tuning=tuning),
        defaults=lambda config, classes: {"sieve.beta": tuning.beta, "sieve.start": tuning.start},
        score_meaning="the estimated probability that the label is wrong; above 0.5 it is flagged",
        extra_epochs=_extra_epochs,
    )


ADAPTIVE = adaptive_rule(TUNING)
