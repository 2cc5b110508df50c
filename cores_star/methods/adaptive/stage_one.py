"""Stage one: train on each label in proportion to its chance of being right."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cores_star.methods.adaptive.examination import THRESHOLD, examine_session
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session, Verdict
from cores_star.methods.cores.stage_one import Sieve, SieveEpoch


@dataclass(frozen=True, kw_only=True)
class _Epoch(SieveEpoch):
    trust: Tensor


class AdaptiveSieve(Sieve):
    """Frozen features are judged once, beforehand. A network's own are judged again after every epoch."""

    def __init__(self, session: Session, tuning: Tuning) -> None:
        super().__init__(session)
        self.tuning, self._verdict = tuning, Verdict.from_scores(self.scores, session.labels, THRESHOLD).completed()
        if self.plan.model.frozen:
            self._verdict, self.first_sieving_epoch = examine_session(session, tuning), 0
        self.scores = self._verdict.scores

    @property
    def verdict(self) -> Verdict:
        return Verdict.from_scores(self.scores, self.session.labels, THRESHOLD, **self._verdict.details())

    def begin_epoch(self, number: int, generator: torch.Generator) -> SieveEpoch:
        epoch = super().begin_epoch(number, generator)
        return _Epoch(**vars(replace(epoch, loss_scale=1.0)), trust=(1 - self.scores).to(self.device))

    def visit(self, logits: Tensor, index: Tensor, real: Tensor, epoch: _Epoch) -> Tensor:  # type: ignore[override]
        return epoch.trust[index]

    def epoch_scores(self, epoch: SieveEpoch) -> Tensor:
        needed = epoch.number + 1 >= self.first_sieving_epoch or epoch.number == self.split_epoch
        if self.plan.model.frozen or not needed:
            return self.scores
        self._verdict = examine_session(self.session, self.tuning)
        return self._verdict.scores

    def state(self) -> dict[str, Tensor]:
        return super().state() | self._verdict.details()
