"""The sieve and consistency training, one after the other, under any rule."""

from cores_star.methods.base import Session, Verdict


def cores(session: Session) -> Verdict:
    if not (session.plan.split or session.resumes("consistency")):
        sieve = session.rule.stage_one(session)

        def after_epoch(epoch: int) -> Verdict:
            if epoch == sieve.split_epoch:
                session.save_split(sieve.verdict)
            if epoch == sieve.epochs - 1 and session.plan.consistency.warm_start:
                session.save_stage_one_weights()
            return sieve.verdict

        session.fit(sieve, after_epoch)
    # Through the files even in a whole run, so that --split cannot come out differently.
    return session.load_split()


def star(session: Session) -> Verdict:
    return _both_stages(session, session.plan.consistency.weight)


def clean_only(session: Session) -> Verdict:
    return _both_stages(session, 0.0)


def _both_stages(session: Session, weight: float | None) -> Verdict:
    split = cores(session)
    session = session.for_stage_two()
    consistency = session.rule.stage_two(session, split, weight)
    session.fit(consistency, lambda epoch: consistency.verdict)
    return session.with_alternatives(consistency.verdict)
