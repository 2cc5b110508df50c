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
from cores_star.methods.base import Session
from cores_star.store.stacks import Stack


@dataclass(frozen=True, kw_only=True)
class Examination:
    verdict: Verdict
    judge: Judge
    annotators: list[Annotator]


def examine_session(session: Session) -> Examination:
    def work() -> Examination:
        features, learnt = session.features(), session.inputs.learns_features
        return session.runtime.on_main(lambda: examine(features, session.data, learnt_from_labels=learnt))

    return session.cached("examination", work)


def examine(features: Stack, data: TrainingData, *, learnt_from_labels: bool = False) -> Examination:
    """The noise is fitted to the labels as first given: a review takes out the plain mistakes that betray the rest."""
    first, answers = data.labels_before_review(data.class_names), np.where(data.trusted, data.labels, UNLABELLED)
    fitted = one_vote_each(data.votes, first) if data.votes else first
    rule = fit_rule(
        features,
        fitted,
        data.classes,
        data.groups,
        # A network that learns the labels draws each class together, copies or not.
        find_copies=not learnt_from_labels,
        # It also learns to make them likely as they are, so their likelihood speaks for the low-noise fit in any case.
        lean_harsh=learnt_from_labels,
        answers=answers,
    )
    verdict, judge, annotators = rule.verdict, rule.judge, list[Annotator]()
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
