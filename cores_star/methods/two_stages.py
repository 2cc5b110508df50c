"""The sieve and consistency training, one after the other, under any rule."""

from cores_star.common.verdict import Verdict
from cores_star.methods import stage_transfer
from cores_star.methods.base import Session


def cores(session: Session) -> Verdict:
    if not (session.plan.split or session.trainer.resumes("consistency")):
        sieve = session.rule.stage_one(session)

        def after_epoch(epoch: int) -> Verdict:
            if epoch == sieve.split_epoch:
                stage_transfer.write_split(session, sieve.verdict)
            if epoch == sieve.epochs - 1 and session.plan.consistency.warm_start:
                stage_transfer.write_weights(session)
            return sieve.verdict

        session.fit(sieve, after_epoch)
    # Through the files even in a whole run, so that --split cannot come out differently.
    return stage_transfer.read_split(session.folder.split, session.data)


def star(session: Session) -> Verdict:
    return _both_stages(session, session.plan.consistency.weight)


def clean_only(session: Session) -> Verdict:
    return _both_stages(session, 0.0)


def _both_stages(session: Session, weight: float | None) -> Verdict:
    split = cores(session)
    session.network.load_state_dict(stage_transfer.starting_weights(session))
    session.inputs.begin_stage_two()
    consistency = session.rule.stage_two(session, split, weight)
    session.fit(consistency, lambda epoch: consistency.verdict)
    return consistency.verdict
