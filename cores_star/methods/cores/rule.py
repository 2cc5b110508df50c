"""The paper's rule, and its settings outside the `paper` preset."""

from cores_star.common.verdict import Verdict
from cores_star.methods.base import Rule, Session
from cores_star.methods.cores.sieve import sieve_scores
from cores_star.methods.cores.stage_one import Sieve
from cores_star.methods.cores.stage_two import Consistency
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings


def _judge(session: Session) -> Verdict:
    scores = session.per_image(lambda logits, labels: sieve_scores(logits, labels.clamp(min=0)))
    return Verdict.from_scores(session.data.labels, scores.numpy(), 0.0)


def _defaults(config: Config, classes: int) -> Settings:
    # The regulariser floors a class where its probability is below beta / K: 2 for 10 classes, 10 for 100.
    beta = min(classes / 5, max(2.0, classes / 10))
    if config.preset == "fast" and not config.model.frozen:
        beta = min(beta, 2.0)  # it is at full strength after one epoch, when more would collapse a whole network
    return {"sieve.beta": beta, "sieve.start": 0.31, "augment.cached_views": 1, "model.features": "raw"}


PAPER = Rule(
    stage_one=Sieve,
    stage_two=Consistency,
    judge=_judge,
    defaults=_defaults,
    score_meaning="the label's loss minus the mean loss over all classes; above 0 it is flagged",
)
