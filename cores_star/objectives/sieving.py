"""Stage one: train on the samples that the sieve keeps, with the confidence regulariser."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.data.dataset import UNLABELLED
from cores_star.engine.objective import Batch, Loss
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import Views
from cores_star.losses import confidence_regulariser, cross_entropy, entropy_regulariser
from cores_star.objectives.base import LabelledObjective
from cores_star.objectives.batching import cut, shuffled
from cores_star.posterior import NoiseModel, least_suspect
from cores_star.schedules import beta_at, milestone
from cores_star.settings.config import Config
from cores_star.sieve import label_prior, sieve_scores
from cores_star.verdict import THRESHOLDS, Verdict

# The newest epoch's share of the averaged logits.
_NOVELTY_RANGE = (0.2, 0.7)


class Sieve(LabelledObjective):
    """A rule supplies each visit's score and turns an epoch's visits into the verdict."""

    name = "sieve"

    def __init__(self, config: Config, views: Views, labels: np.ndarray, classes: int, runtime: Runtime) -> None:
        super().__init__(config, views, labels, classes, runtime)
        assert config.sieve.start is not None
        self.split_epoch = milestone(config.sieve.split_at, self.epochs)
        self.first_sieving_epoch = milestone(config.sieve.start, self.epochs)
        self.scores = torch.zeros(len(labels))
        self.kept = (self.host_labels != UNLABELLED).float()
        self._visits = torch.zeros(len(labels), device=self.device)

    @property
    def epochs(self) -> int:
        assert self.config.sieve.epochs is not None
        return self.config.sieve.epochs

    @property
    def verdict(self) -> Verdict:
        return Verdict.from_scores(self.scores, self.host_labels, self.config.sieve.rule)

    def batches(self, epoch: int, generator: torch.Generator) -> list[Batch]:
        settings = self.config.sieve
        assert settings.batch_size is not None
        self.beta, self.sieving = beta_at(epoch, settings), epoch >= self.first_sieving_epoch
        self._start_epoch(epoch)
        prior = label_prior(self.host_labels.clamp(min=0), self.classes, self.kept) ** settings.prior_power
        self.prior = (prior / prior.sum().clamp(min=1e-12)).to(self.device)
        self._visits.zero_()
        return [(rows,) for rows in cut(shuffled(self.labelled, generator), settings.batch_size, generator)]

    def loss(self, network: nn.Module, batch: Batch) -> Loss:
        (rows,) = batch
        index, shares = self.on_device(rows)
        labels = self.labels[index]
        real = shares > 0
        logits, keep = self._visit(network(self.views.weak(rows)).float(), labels, index, real)
        keep = keep * real if self.sieving else real.float()
        shares = shares * keep
        # Each sample is visited once an epoch, by one process, so sums over zeros gather the verdicts exactly.
        self._visits.index_add_(0, index, keep)
        if self.config.sieve.regulariser == "confidence":
            regulariser = confidence_regulariser(logits, self.prior, self.beta)
        else:
            regulariser = entropy_regulariser(logits, self.beta)
        fit, regulariser = (cross_entropy(logits, labels) * shares).sum(), (regulariser * shares).sum()
        return Loss(fit + regulariser, {"loss_cross_entropy": fit, "loss_regulariser": regulariser}, shares.sum())

    def end_epoch(self, epoch: int, network: nn.Module) -> dict[str, float]:
        self.kept = self.runtime.total(self._visits).to("cpu", copy=True)
        self.scores = self._epoch_scores(epoch).to("cpu", copy=True)
        return {"beta": self.beta, "kept_share": float(self.kept.sum()) / len(self.labelled)}

    def state(self) -> dict[str, Tensor]:
        return {"scores": self.scores, "kept": self.kept}

    @abstractmethod
    def _start_epoch(self, epoch: int) -> None: ...

    @abstractmethod
    def _visit(self, logits: Tensor, labels: Tensor, index: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Record the visit. Returns the logits to train on, and how much of each sample to keep, from 0 to 1."""

    @abstractmethod
    def _epoch_scores(self, epoch: int) -> Tensor: ...


class PaperSieve(Sieve):
    def _start_epoch(self, epoch: int) -> None:
        self._seen = torch.zeros(len(self.labels), device=self.device)

    def _visit(self, logits: Tensor, labels: Tensor, index: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        scores = sieve_scores(logits, labels)
        self._seen.index_add_(0, index, scores * real)
        return logits, (scores <= THRESHOLDS["paper"]).float()

    def _epoch_scores(self, epoch: int) -> Tensor:
        return self.runtime.total(self._seen)

    def loss_scale(self, epoch: int) -> float:
        return 1 + beta_at(epoch, self.config.sieve)

    def logit_shift(self) -> Tensor:
        return torch.zeros(self.classes, device=self.device)


class AdaptiveSieve(Sieve):
    """Sieves by the posterior of logits averaged over epochs, which are trained free of the label frequencies."""

    def __init__(self, config: Config, views: Views, labels: np.ndarray, classes: int, runtime: Runtime) -> None:
        super().__init__(config, views, labels, classes, runtime)
        self.first_sieving_epoch = max(self.first_sieving_epoch, 1)  # a noise model needs an epoch of logits
        self.average = torch.zeros(len(labels), classes, device=self.device)
        self.confidence = torch.tensor(1 / classes)
        ones = self.average.new_ones
        self.noise = NoiseModel(ones(classes, classes), ones(classes) / classes, ones(()))

    def _start_epoch(self, epoch: int) -> None:
        self._seen = torch.zeros_like(self.average)
        least, most = _NOVELTY_RANGE
        self._novelty = 1.0 if epoch == 0 else min(max(3 / self.epochs, least), most)
        if self.sieving and epoch == self.first_sieving_epoch:
            self.kept = (1 - self.scores) * self.kept  # the frequencies of what is about to be trained on
        self._adjustment = self.log_frequencies(self.kept)
        # A class that lost all its images could not win them back.
        spared = torch.zeros(len(self.labels))
        spared[self.labelled] = least_suspect(
            self.scores[self.labelled], self.host_labels[self.labelled], self.classes
        ).float()
        self._spared = spared.to(self.device)
        # The regulariser stops a good model from memorising, but stalls a weak one: confidence has to be earned.
        # A longer stage has more time both to recover and to memorise, so it asks for less.
        self.beta *= float(self.confidence) ** min(max(16 / self.epochs, 2), 4)

    def _visit(self, logits: Tensor, labels: Tensor, index: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        averaged = self.average[index].lerp(logits.detach(), self._novelty)
        self._seen.index_add_(0, index, averaged * real[:, None])
        # In part, not all or nothing: a hard cut lets a class be swallowed by one with similar labels, for good.
        keep = 1 - self.noise.wrong_probability(averaged, labels)
        return logits + self._adjustment, keep.maximum(self._spared[index])

    def _epoch_scores(self, epoch: int) -> Tensor:
        self.average = self.runtime.total(self._seen)
        scores, self.noise = self.judge_labels(self.average, "sieve")
        self.confidence = self.runtime.share(self.noise.confidence(self.average[self.labelled])).cpu()
        return scores

    def logit_shift(self) -> Tensor:
        return self.log_frequencies(self.verdict.clean)

    def state(self) -> dict[str, Tensor]:
        return super().state() | {
            "average": self.average,
            "confidence": self.confidence,
            "transition": self.noise.transition,
            "scale": self.noise.scale,
        }


SIEVES: dict[str, type[Sieve]] = {"paper": PaperSieve, "adaptive": AdaptiveSieve}
