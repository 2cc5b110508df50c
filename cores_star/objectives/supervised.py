"""The baselines: cross-entropy on every given label."""

import torch
from torch import Tensor, nn

from cores_star.data.dataset import UNLABELLED
from cores_star.engine.objective import Batch, Loss
from cores_star.losses import cross_entropy
from cores_star.objectives.base import LabelledObjective
from cores_star.objectives.batching import cut, shuffled
from cores_star.settings.presets import baseline_epochs


class Supervised(LabelledObjective):
    name = "supervised"

    @property
    def epochs(self) -> int:
        return baseline_epochs(self.config)

    def batches(self, epoch: int, generator: torch.Generator) -> list[Batch]:
        assert self.config.sieve.batch_size is not None
        return [(rows,) for rows in cut(shuffled(self.labelled, generator), self.config.sieve.batch_size, generator)]

    def loss(self, network: nn.Module, batch: Batch) -> Loss:
        (rows,) = batch
        index, shares = self.on_device(rows)
        return Loss((cross_entropy(network(self.views.weak(rows)), self.labels[index]) * shares).sum(), {})

    @property
    def learnt_frequencies(self) -> Tensor:
        """The log label frequencies, which plain cross-entropy leaves in the logits."""
        return self.log_frequencies(self.host_labels != UNLABELLED)

    def logit_shift(self) -> Tensor:
        return -self.learnt_frequencies * (self.config.method == "ce-adjusted")
