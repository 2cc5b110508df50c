"""Stage one: train on each label in proportion to its probability of being right."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cores_star.common.verdict import LIKELIER_THAN_NOT, Verdict
from cores_star.engine.schedules import epochs_in
from cores_star.methods.adaptive.examination import examine_session
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_one import Sieve, SieveEpoch
from cores_star.settings.plan import Plan


@dataclass(frozen=True, kw_only=True)
class _Epoch(SieveEpoch):
    trust: Tensor


def unsieved_epochs(plan: Plan) -> int:
    """Unlike the paper's rule, it needs no epoch of sieving for a verdict, so this may be all of them."""
    return epochs_in(plan.sieve.start, plan.sieve.epochs)


class AdaptiveSieve(Sieve):
    """Frozen features are judged once, beforehand. A network's own are judged before each epoch that sieves."""

    threshold = LIKELIER_THAN_NOT

    def __init__(self, session: Session, tuning: Tuning) -> None:
        super().__init__(session)
        self.tuning = tuning
        self.first_sieving_epoch = unsieved_epochs(session.plan)
        if not session.inputs.in_sample:
            self.verdict, self.first_sieving_epoch = examine_session(session, tuning).verdict, 0

    def begin_epoch(self, number: int, generator: torch.Generator) -> SieveEpoch:
        epoch = replace(super().begin_epoch(number, generator), loss_scale=1.0)
        return _Epoch(**vars(epoch), trust=torch.from_numpy(1 - self.verdict.scores).to(self.device))

    def visit(self, logits: Tensor, index: Tensor, real: Tensor, epoch: _Epoch) -> Tensor:  # type: ignore[override]
        return epoch.trust[index]

    def epoch_verdict(self, epoch: SieveEpoch) -> Verdict:
        splitting, trained = epoch.number == self.split_epoch, epoch.number >= self.split_epoch
        if self.session.inputs.in_sample and (splitting or epoch.number + 1 >= self.first_sieving_epoch):
            return examine_session(self.session, self.tuning, with_range=splitting, trained=trained).verdict
        return self.verdict
