"""The sieve and consistency training, one after the other, under any rule."""

from cores_star.common.verdict import Verdict
from cores_star.methods import stage_transfer
from cores_star.methods.base import Session
from cores_star.methods.fine_tuning import fine_tune


def cores(session: Session) -> Verdict:
    if not (session.plan.split or session.trainer.resumes("consistency")):
        sieve = session.rule.stage_one(session)

        def after_epoch(epoch: int) -> Verdict:
            if epoch == sieve.split_epoch:
                stage_transfer.write_split(session, sieve.verdict)
            if epoch == sieve.epochs - 1 and session.plan.consistency.warm_start:
                stage_transfer.write_weights(session)
            return sieve.verdict

        session.fit(sieve, after_epoch, verdict=sieve.verdict)
    # Through the files even in a whole run, so that --split cannot come out differently.
    return stage_transfer.read_split(session.folder.split, session.data)


def star(session: Session) -> Verdict:
    return _both_stages(session, session.plan.consistency.weight)


def clean_only(session: Session) -> Verdict:
    return _both_stages(session, 0.0)


def _both_stages(session: Session, weight: float | None) -> Verdict:
    split = cores(session)
    session.network.load_state_dict(stage_transfer.starting_weights(session))
    if session.plan.model.fine_tune and session.plan.model.thawed_blocks:
        return fine_tune(session, split, weight)
    session.inputs.begin_stage_two()
    consistency = session.rule.stage_two(session, split, weight)
    session.fit(consistency, lambda epoch: consistency.verdict, verdict=split)
    return consistency.verdict
