"""CORES²* on a network that learns from the pixels: the sieve, the split, and consistency training."""

from functools import partial

from cores_star.labels.posterior import LabelPosterior
from cores_star.methods import stage_transfer
from cores_star.methods.additions.class_thresholds import sieve_thresholds
from cores_star.methods.additions.final_list import final_list
from cores_star.methods.additions.rescoring import Rescored
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_one import Sieve
from cores_star.methods.cores.stage_two import Consistency


def stage_one(session: Session) -> LabelPosterior:
    """Returns the split, which is trained for unless the run has one already."""
    if not stage_transfer.has_split(session):
        train_sieve(session)
    # Through the files even in a whole run, so that --split cannot come out differently.
    return stage_transfer.read_split(session.folder.split, session.data)


def sieve_of(session: Session) -> Sieve:
    return Sieve(session, partial(sieve_thresholds, session) if session.plan.sieve.class_thresholds else None)


def train_sieve(session: Session) -> None:
    sieve = sieve_of(session)

    def after_epoch(epoch: int) -> LabelPosterior:
        posterior = sieve.posterior
        if epoch == sieve.split_epoch:
            posterior = session.judge() if session.rule.examine else posterior
            stage_transfer.write_split(session, posterior)
        if epoch == sieve.epochs - 1 and session.plan.consistency.warm_start:
            stage_transfer.write_weights(session)
        return posterior

    session.fit(sieve, after_epoch)


def both_stages(session: Session, weight: float | None) -> LabelPosterior:
    """`weight` is that of the consistency loss. Returns the list of wrong labels."""
    split, settings = stage_one(session), session.plan.consistency
    warm_weights = stage_transfer.warm_weights(session)
    session.network.load_state_dict(warm_weights or session.inputs.fresh_weights())
    partition = Rescored(session, split)
    if warm_weights and settings.reviews and not session.trainer.resumes("consistency"):
        partition.rescore()
    session.fit(Consistency(session, partition, weight), lambda epoch: partition.posterior)
    if not (settings.reviews and session.rule.examine):
        return split
    return final_list(split, session.judge(), partition.posterior)
