"""The adaptive rule on a run's labels, with all that is known of them: votes, reviews and a spot check."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cores_star.data.dataset import TrainingData
from cores_star.labels.annotator import Annotator
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.labels.spot_check import recalibrate
from cores_star.methods.base import Rule, Session
from cores_star.noise_model.annotators import one_vote_each, weigh_votes
from cores_star.noise_model.fitted_model import FittedNoiseModel
from cores_star.noise_model.fitted_rule import fit_rule
from cores_star.store.stacks import Stack


@dataclass(frozen=True, kw_only=True)
class Examination:
    posterior: LabelPosterior
    model: FittedNoiseModel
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
        prefer_high_noise=learnt_from_labels,
        answers=answers,
    )
    posterior, model, annotators = rule.posterior, rule.model, list[Annotator]()
    if data.votes:
        posterior, annotators = weigh_votes(rule, posterior, data.votes, first, answers)
    if not data.spot_checked.any():
        posterior = _relabelled(posterior, data.labels).trusting(data.trusted)
        return Examination(posterior=posterior, model=model, annotators=annotators)
    found = recalibrate(posterior, data.spot_checked, first != data.labels, data.trusted)
    posterior = _relabelled(posterior.recalibrated(found.slope, found.offset), data.labels).trusting(data.trusted)
    limits = (np.array(found.remaining_range) / data.labelled.sum()).astype(np.float32)
    return Examination(
        posterior=replace(posterior, noise_rate_range=limits),
        model=replace(model, slope=found.slope, offset=found.offset),
        annotators=annotators,
    )


def _relabelled(posterior: LabelPosterior, labels: np.ndarray) -> LabelPosterior:
    """Where an alternative has become the label, the old label takes its place."""
    assert posterior.alternatives is not None
    alternatives = np.where(
        posterior.alternatives == labels[:, None], posterior.labels[:, None], posterior.alternatives
    )
    return replace(posterior, labels=labels, alternatives=alternatives)


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits or features of the whole training set. It flags above 0.5."""
    classes = max(int(labels.max()) + 1, 2)
    posterior = fit_rule(logits.detach().float().cpu().numpy(), labels.long().cpu().numpy(), classes).posterior
    return torch.from_numpy(posterior.scores).to(logits.device)


ADAPTIVE = Rule(
    judge=lambda session: examine_session(session).posterior,
    examine=examine_session,
    score_meaning="the estimated probability that the label is wrong; above 0.5 it is flagged",
)
