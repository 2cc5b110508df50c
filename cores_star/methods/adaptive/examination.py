"""The adaptive rule on a run's labels, with all that is known of them: votes, reviews and a spot check."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cores_star.common.annotator import Annotator
from cores_star.common.spot_check import recalibrate
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.data.dataset import TrainingData
from cores_star.methods.adaptive.annotators import one_vote_each, weigh_votes
from cores_star.methods.adaptive.fitted_rule import fit_rule
from cores_star.methods.adaptive.judge import Judge
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.methods.base import Session
from cores_star.store.stacks import Stack


@dataclass(frozen=True, kw_only=True)
class Examination:
    verdict: Verdict
    judge: Judge
    annotators: list[Annotator]


def examine_session(session: Session, tuning: Tuning, *, with_range: bool = True, trained: bool = True) -> Examination:
    """A network is not `trained` before the split."""
    in_sample = session.inputs.in_sample
    # A network that learns the labels draws each class together, copies or not.
    find_copies = not in_sample
    # It also learns to make them likely as they are, so their likelihood speaks for the milder fit in any case.
    lean_harsh = in_sample and trained

    def work() -> Examination:
        features = session.features()
        return session.runtime.on_main(
            lambda: examine(
                features, session.data, tuning, with_range=with_range, find_copies=find_copies, lean_harsh=lean_harsh
            )
        )

    return session.remembered("examination", (session.features_key(), with_range, lean_harsh), work)


def review(session: Session, tuning: Tuning, *, with_range: bool) -> Verdict:
    """The verdict of the model as stage two has left it."""
    if session.inputs.in_sample:
        return examine_session(session, tuning, with_range=with_range).verdict
    # A few epochs of fine-tuning leave copies recognisable, so these features are judged like the frozen ones.
    features = session.inputs.learnt_features()
    return session.runtime.on_main(lambda: examine(features, session.data, tuning, with_range=with_range).verdict)


def examine(
    features: Stack,
    data: TrainingData,
    tuning: Tuning = TUNING,
    *,
    with_range: bool = True,
    find_copies: bool = True,
    lean_harsh: bool = False,
) -> Examination:
    """The noise is fitted to the labels as first given: a review takes out the plain mistakes that betray the rest."""
    first, answers = data.labels_before_review(data.class_names), np.where(data.trusted, data.labels, UNLABELLED)
    fitted = one_vote_each(data.votes, first) if data.votes else first
    rule = fit_rule(
        features,
        fitted,
        data.classes,
        data.groups,
        tuning,
        find_copies=find_copies,
        lean_harsh=lean_harsh,
        answers=answers,
    )
    verdict = rule.verdict if with_range or data.spot_checked.any() else rule.verdict_without_range
    judge, annotators = rule.judge, list[Annotator]()
    if data.votes:
        verdict, annotators = weigh_votes(rule, verdict, data.votes, first, answers)
    if not data.spot_checked.any():
        verdict = _relabelled(verdict, data.labels).trusting(data.trusted)
        return Examination(verdict=verdict, judge=judge, annotators=annotators)
    found = recalibrate(verdict, data.spot_checked, first != data.labels, data.trusted)
    verdict = _relabelled(verdict.recalibrated(found.slope, found.offset), data.labels).trusting(data.trusted)
    limits = (np.array(found.remaining_range) / data.labelled.sum()).astype(np.float32)
    return Examination(
        verdict=replace(verdict, noise_rate_range=limits),
        judge=replace(judge, slope=found.slope, offset=found.offset),
        annotators=annotators,
    )


def _relabelled(verdict: Verdict, labels: np.ndarray) -> Verdict:
    """Where an alternative has become the label, the old label takes its place."""
    assert verdict.alternatives is not None
    alternatives = np.where(verdict.alternatives == labels[:, None], verdict.labels[:, None], verdict.alternatives)
    return replace(verdict, labels=labels, alternatives=alternatives)


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits or features of the whole training set. It flags above 0.5."""
    classes = max(int(labels.max()) + 1, 2)
    verdict = fit_rule(logits.detach().float().cpu().numpy(), labels.long().cpu().numpy(), classes).verdict
    return torch.from_numpy(verdict.scores).to(logits.device)
