"""The stages of a method, run on the one training loop."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cores_star.console import say
from cores_star.data.dataset import TrainingData
from cores_star.engine.evaluation import logits_of
from cores_star.engine.loop import Trainer
from cores_star.engine.objective import Objective
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.handover import check_keeps_something, load_weights, make_split, open_split, save_weights, verdict_of
from cores_star.models.classifier import Classifier
from cores_star.objectives.consistency import Consistency
from cores_star.objectives.sieving import SIEVES
from cores_star.objectives.supervised import Supervised
from cores_star.run_folder import RunFolder, stage_one_weights
from cores_star.scoring import Scorer
from cores_star.settings.config import Config, OptimiserConfig
from cores_star.split import save_split
from cores_star.verdict import Verdict, judge, suggest


@dataclass(frozen=True, kw_only=True)
class Stages:
    config: Config
    data: TrainingData
    views: Views
    classifier: Classifier
    fresh_weights: Callable[[], dict[str, Tensor]]
    trainer: Trainer
    scorer: Scorer
    runtime: Runtime
    folder: RunFolder

    def run(self) -> tuple[Verdict, Tensor]:
        """Train the classifier. Returns the final verdict and a suggested label for every image."""
        labels = torch.from_numpy(self.data.labels)
        logits = None
        if self.config.is_baseline:
            supervised = Supervised(self.config, self.views, self.data.labels, self.data.classes, self.runtime)
            self._fit(supervised, self.config.sieve.optimiser, lambda epoch: None)
            # The adaptive rule fits the class frequencies itself, and would count them twice.
            logits = self._training_logits(-supervised.learnt_frequencies if supervised.adaptive else None)
            verdict = judge(logits, labels, self.config.sieve.rule)
        else:
            if not self.config.split and not self._resumes_stage_two:
                self._sieve()
            # Through the files even in a whole run, so that --split cannot come out differently.
            split = open_split(self.folder.split, self.config, self.data)
            check_keeps_something(split, self.folder.split)
            verdict = verdict_of(split)
            if self.config.has_stage_two:
                objective = self._consistency(verdict)
                verdict, logits = objective.verdict, objective.average if objective.review_epochs else None
        return verdict, suggest(self._training_logits() if logits is None else logits, labels, verdict.clean)

    @property
    def _resumes_stage_two(self) -> bool:
        return self.trainer.resumed is not None and self.trainer.resumed.stage == Consistency.name

    def _sieve(self) -> None:
        config, path = self.config, self.folder.split
        sieve = SIEVES[config.sieve.rule](config, self.views, self.data.labels, self.data.classes, self.runtime)

        def after_epoch(epoch: int) -> Verdict:
            if epoch == sieve.split_epoch:
                split = make_split(config, self.data, sieve.verdict)
                self.runtime.on_main(lambda: save_split(path, split))
                check_keeps_something(split, path)
                say(f"Split: {int(split.clean.sum()):,} of {len(split.clean):,} images are clean. Saved to {path}")
            if epoch == sieve.epochs - 1 and config.consistency.warm_start:
                weights = self.classifier.network.state_dict()
                self.runtime.on_main(lambda: save_weights(path, weights))
            return sieve.verdict

        self._fit(sieve, config.sieve.optimiser, after_epoch)

    def _consistency(self, verdict: Verdict) -> Consistency:
        warm = self.config.consistency.warm_start and stage_one_weights(self.folder.split).exists()
        self.classifier.network.load_state_dict(load_weights(self.folder.split) if warm else self.fresh_weights())
        objective = Consistency(self.config, self.views, self.data.labels, self.data.classes, self.runtime, verdict)
        if warm and objective.adaptive and not self._resumes_stage_two:
            objective.take_over(self.classifier.network.eval())
        self._fit(objective, self.config.consistency.optimiser, lambda epoch: objective.verdict)
        return objective

    def _fit(
        self, objective: Objective, optimiser: OptimiserConfig, after_epoch: Callable[[int], Verdict | None]
    ) -> None:
        def observe(epoch: int) -> dict[str, float]:
            self.classifier.logit_shift.copy_(objective.logit_shift())
            figures = self.scorer.accuracy(self.classifier, quick=epoch < objective.epochs - 1)
            if verdict := after_epoch(epoch):
                step = len(self.trainer.history) + 1
                figures |= self.scorer.sieve_quality(objective.name, verdict, step)
            return figures

        self.trainer.fit(self.classifier.network, objective, optimiser, observe)
        self.classifier.logit_shift.copy_(objective.logit_shift())  # a resumed stage may have had no epoch left

    def _training_logits(self, shift: Tensor | None = None) -> Tensor:
        """Without a `shift`, as the classifier predicts."""
        logits = logits_of(self.classifier.network, self.views, self.data.classes, self.runtime)
        return (logits + (self.classifier.logit_shift if shift is None else shift)).cpu()
