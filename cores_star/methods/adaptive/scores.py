"""The adaptive rule's scores, from logits for the whole training set."""

from typing import Literal

from torch import Tensor

from cores_star.data.dataset import UNLABELLED
from cores_star.methods.adaptive.class_means import ClassMeans
from cores_star.methods.adaptive.lookalikes import allow_for_lookalikes
from cores_star.methods.adaptive.posterior import NoiseModel, fit_noise_model, spare_every_class
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.methods.base import Session

# When labels are judged: in stage one, in a review that steers stage two, or for the user.
Occasion = Literal["sieve", "review", "final"]
THRESHOLD = 0.5


def adaptive_scores(
    logits: Tensor, labels: Tensor, occasion: Occasion, tuning: Tuning = TUNING
) -> tuple[Tensor, NoiseModel]:
    labelled = labels != UNLABELLED
    logits, labels = logits[labelled], labels[labelled]
    if occasion == "sieve":
        # A fitted prior would let a class that is doing well swallow one that is not yet.
        noise = fit_noise_model(logits, labels, tuning.early_em_steps, tuning, balanced=True)
    else:
        noise = fit_noise_model(logits, labels, tuning.em_steps, tuning)
        # EM explains away the lookalike mistakes that a weak model has learnt. Such labels still help it train,
        # so only the final verdict looks for them before EM.
        witness = fit_noise_model(logits, labels, 0, tuning) if occasion == "final" else noise
        noise = allow_for_lookalikes(noise, witness, logits, labels, tuning)
    wrong = spare_every_class(noise.wrong_probability(logits, labels), labels, tuning.always_kept)
    return wrong.new_zeros(len(labelled)).masked_scatter_(labelled, wrong), noise


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits of the whole training set. A label is flagged above 0.5."""
    return adaptive_scores(logits, labels, "final")[0]


class Examiner:
    """Scores every label during a run. On frozen features, a second opinion is first blended into the logits."""

    def __init__(self, session: Session, tuning: Tuning) -> None:
        self.session, self.tuning = session, tuning
        self.labels, self.labelled = (
            session.labels.to(session.views.device),
            (session.labels != UNLABELLED).nonzero()[:, 0],
        )
        self.means = ClassMeans(session.views.plain(self.labelled), tuning) if session.plan.model.frozen else None

    def __call__(self, logits: Tensor, occasion: Occasion) -> tuple[Tensor, Tensor, NoiseModel]:
        """The blended logits, the scores and the noise model."""
        if self.means:
            logits = logits.clone()
            logits[self.labelled] = self.means.blend(logits[self.labelled], self.labels[self.labelled])
        scores, noise = adaptive_scores(logits, self.labels, occasion, self.tuning)
        share = self.session.runtime.share  # rounding can differ between devices
        return (
            logits,
            share(scores),
            NoiseModel(share(noise.transition.contiguous()), share(noise.prior), share(noise.scale)),
        )
