"""The method on a frozen backbone's cached features: judge the labels, solve the head, and fine-tune if asked."""

import time
from dataclasses import dataclass, replace

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods import stage_transfer
from cores_star.methods.base import Session
from cores_star.methods.fine_tuning import FineTuned, fine_tune
from cores_star.methods.from_scratch import train_sieve
from cores_star.methods.head_search import HeadChoice, choose_head, solve_head


@dataclass(frozen=True, kw_only=True)
class BackboneResult:
    posterior: LabelPosterior
    """The list of wrong labels."""
    split: LabelPosterior
    head: HeadChoice
    fine_tuned: FineTuned | None = None
    """None if the frozen head was kept."""


def stage_one(session: Session, *, clean_only: bool = False) -> BackboneResult:
    started = time.perf_counter()
    if not stage_transfer.has_split(session):
        if session.rule.examine:
            stage_transfer.write_split(session, session.judge())
        else:  # the paper's rule scores a head while it trains
            train_sieve(session)
    split = stage_transfer.read_split(session.folder.split, session.data)

    features, classifier = session.inputs.head_features(), session.inputs.classifier
    taught = replace(split, probabilities=None) if clean_only else split
    all_folds = session.plan.require.asked
    head = session.runtime.on_main(lambda: choose_head(features, taught, session.classes, all_folds=all_folds))
    weights, loss = session.runtime.on_main(lambda: solve_head(features, taught, head))
    classifier.head.load_state_dict(weights)
    classifier.logit_shift.copy_(head.shift)
    classifier.eval()
    if not (session.plan.model.fine_tune and session.trainer.resumes("consistency")):
        figures = {"loss": loss, "kept_share": float(split.clean[split.labelled].mean())}
        session.trainer.record("head", 0, started, figures | session.observe("head", True, split))
    return BackboneResult(posterior=split, split=split, head=head)


def both_stages(session: Session, weight: float | None) -> BackboneResult:
    """`weight` is that of the consistency loss. With 0, the head too learns from the clean part alone."""
    frozen = stage_one(session, clean_only=weight == 0)
    if not session.plan.model.fine_tune:
        return frozen
    fine_tuned = fine_tune(session, frozen.split, frozen.head, weight)
    return replace(frozen, posterior=fine_tuned.posterior, fine_tuned=fine_tuned) if fine_tuned else frozen
