"""The paper's rule, for a network that has finished training."""

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Rule, Session
from cores_star.methods.cores.sieve import sieve_scores


def _judge(session: Session) -> LabelPosterior:
    scores = session.per_image(lambda logits, labels: sieve_scores(logits, labels.clamp(min=0)))
    return LabelPosterior.from_scores(session.data.labels, scores.numpy(), 0.0)


PAPER = Rule(
    judge=_judge,
    score_meaning="the label's loss minus the mean loss over all classes, from its threshold; above 0 it is flagged",
)
