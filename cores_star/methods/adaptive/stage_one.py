"""Stage one, sieving by the posterior of logits averaged over epochs, which are trained free of label frequencies."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from cores_star.engine.tally import Tally
from cores_star.methods.adaptive.posterior import NoiseModel, least_suspect
from cores_star.methods.adaptive.scores import THRESHOLD, Examiner
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_one import Sieve, SieveEpoch


@dataclass(frozen=True, kw_only=True)
class AdaptiveEpoch(SieveEpoch):
    novelty: float
    logit_shift: Tensor
    spared: Tensor


class AdaptiveSieve(Sieve):
    threshold = THRESHOLD

    def __init__(self, session: Session, tuning: Tuning) -> None:
        super().__init__(session)
        self.tuning, self.examine, classes = tuning, Examiner(session, tuning), session.classes
        self.first_sieving_epoch = max(self.first_sieving_epoch, 1)  # a noise model needs an epoch of logits
        self.average = torch.zeros(len(self.labels), classes, device=self.device)
        self._seen = Tally(session.runtime, self.average.shape, self.device)
        self.confidence = torch.tensor(1 / classes)
        ones = self.average.new_ones
        self.noise = NoiseModel(ones(classes, classes), ones(classes) / classes, ones(()))

    def begin_epoch(self, number: int, generator: torch.Generator) -> AdaptiveEpoch:
        epoch, tuning, labelled = super().begin_epoch(number, generator), self.tuning, self.labelled
        kept = (1 - self.scores) * self.kept if number == self.first_sieving_epoch else self.kept
        # A class that lost all its images could not win them back.
        spared = torch.zeros(len(self.labels))
        labels = self.session.labels[labelled]
        spared[labelled] = least_suspect(
            self.scores[labelled], labels, self.session.classes, tuning.spared_share
        ).float()
        # The regulariser stops a good model from memorising, but stalls a weak one: confidence has to be earned.
        beta = epoch.beta * float(self.confidence) ** _clipped(
            tuning.confidence_epochs / self.epochs, *tuning.confidence_power
        )
        return AdaptiveEpoch(
            **vars(replace(epoch, beta=beta, prior=self.prior(kept), loss_scale=1.0)),
            novelty=_clipped(tuning.novelty_epochs / self.epochs, *tuning.novelty) if number else 1.0,
            logit_shift=self.session.log_frequencies(kept) * tuning.frequencies,
            spared=spared.to(self.device),
        )

    def visit(self, logits: Tensor, index: Tensor, real: Tensor, epoch: AdaptiveEpoch) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        averaged = self.average[index].lerp(logits.detach(), epoch.novelty)
        self._seen.add(index, averaged * real[:, None])
        # In part, not all or nothing: a hard cut lets a class be swallowed by one with similar labels, for good.
        keep = (1 - self.noise.wrong_probability(averaged, self.labels[index])).maximum(epoch.spared[index])
        return logits + epoch.logit_shift, keep if self.tuning.soft_weights else keep.round()

    def epoch_scores(self, epoch: SieveEpoch) -> Tensor:
        self.average, scores, self.noise = self.examine(self._seen.collect(), "sieve")
        self.confidence = self.session.runtime.share(self.noise.confidence(self.average[self.labelled])).cpu()
        return scores

    def logit_shift(self) -> Tensor:
        return self.session.log_frequencies(self.verdict.clean) * self.tuning.frequencies

    def state(self) -> dict[str, Tensor]:
        noise = {"transition": self.noise.transition, "scale": self.noise.scale}
        return super().state() | noise | {"average": self.average, "confidence": self.confidence}


def _clipped(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)
