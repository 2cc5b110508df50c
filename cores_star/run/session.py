"""The session that a method is given: its stages run on the one loop, and hand over through the run's folder."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from cores_star.common.console import say
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Objective
from cores_star.engine.views import PixelViews
from cores_star.methods.base import Session, Verdict
from cores_star.models.classifier import Classifier
from cores_star.models.pair import Pair
from cores_star.run import handover
from cores_star.run.scoring import Scorer
from cores_star.store.run_folder import RunFolder, stage_one_weights
from cores_star.store.split import save_split


@dataclass(frozen=True, kw_only=True)
class RunSession(Session):
    _classifier: Classifier
    _fresh_weights: Callable[[], dict[str, Tensor]]
    _trainer: Trainer
    _scorer: Scorer
    _folder: RunFolder

    def fit(self, objective: Objective, after_epoch: Callable[[int], Verdict | None] = lambda epoch: None) -> None:
        def observe(epoch: int) -> dict[str, float]:
            self._classifier.logit_shift.copy_(objective.logit_shift())
            figures = self._scorer.accuracy(self._classifier, quick=epoch < objective.epochs - 1)
            if verdict := after_epoch(epoch):
                figures |= self._scorer.sieve_quality(objective.name, verdict, len(self._trainer.history) + 1)
            return figures

        self._trainer.fit(self.network, objective, observe)
        self._classifier.logit_shift.copy_(objective.logit_shift())  # a resumed stage may have had no epoch left

    def with_peer(self) -> Session:
        peer = copy.deepcopy(self.network)
        peer.load_state_dict(self._fresh_weights())
        return replace(self, network=Pair(self.network, peer))

    def logit_shift(self) -> Tensor:
        return self._classifier.logit_shift

    def resumes(self, stage: str) -> bool:
        return self._trainer.resumed is not None and self._trainer.resumed.stage == stage

    def save_split(self, verdict: Verdict) -> None:
        split, path = handover.make_split(self.plan, self._scorer.data, verdict), self._folder.split
        self.runtime.on_main(lambda: save_split(path, split))
        handover.check_keeps_something(split, path)
        say(f"Split: {int(split.clean.sum()):,} of {len(split.clean):,} images are clean. Saved to {path}")

    def load_split(self) -> Verdict:
        split = handover.open_split(self._folder.split, self.plan, self._scorer.data)
        handover.check_keeps_something(split, self._folder.split)
        return handover.verdict_of(split)

    def save_stage_one_weights(self) -> None:
        self.runtime.on_main(lambda: handover.save_weights(self._folder.split, self.network.state_dict()))

    def for_stage_two(self) -> Session:
        warm = self.plan.consistency.warm_start and stage_one_weights(self._folder.split).exists()
        self.network.load_state_dict(handover.load_weights(self._folder.split) if warm else self._fresh_weights())
        if not self.plan.model.fine_tune:
            return self
        data, device = self._scorer.data, self.runtime.device
        held_out = PixelViews(data.held_out.images, self.plan.augment, device) if data.held_out else None
        return replace(
            self,
            network=self._classifier.thaw(),
            views=PixelViews(data.images, self.plan.augment, device),
            _scorer=replace(self._scorer, held_out=held_out),
        )
