"""What the loop asks of an objective, and the batches that they exchange."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cores_star.engine.average import WeightAverage
from cores_star.engine.tally import Tally
from cores_star.engine.views import Views, as_input
from cores_star.settings.plan import OptimiserPlan

_FEWEST_ROWS = 2  # BatchNorm cannot train on one


@dataclass(frozen=True)
class Rows:
    """Samples of a batch, on the CPU."""

    index: Tensor
    draws: Tensor
    """The random numbers that decide each one's views."""
    real: Tensor
    """1, or 0 for padding."""
    total: int
    """The size of the whole batch, before sharding."""
    room: int
    """The most that a batch of its kind holds."""

    def shard(self, number: int, shards: int, *, padded: bool = False) -> "Rows":
        """Never empty, since every process takes every step. A `padded` one has its share of the `room` for a size."""
        chosen = torch.arange(self.total)[number::shards]
        real = torch.ones(max(-(-self.room // shards) if padded else len(chosen), _FEWEST_ROWS))
        real[len(chosen) :] = 0
        chosen = torch.cat([chosen, torch.arange(len(real) - len(chosen)) % self.total])
        return Rows(self.index[chosen], self.draws[chosen], real, self.total, self.room)


Batch = tuple[Rows, ...]
"""Its parts, such as the clean and the corrupted one."""
View = Callable[[Tensor, Tensor], Tensor]
"""From indices and their draws to what the network is shown of them."""


class Samples(NamedTuple):
    """A shard of some rows, on the device."""

    indices: Tensor
    shares: Tensor
    """Each one's share of the whole batch's mean. Padding has none."""
    stored: tuple[Tensor, ...]

    @property
    def views(self) -> list[Tensor]:
        """Those that the objective has asked for."""
        return [as_input(view) for view in self.stored]


@dataclass(frozen=True)
class Loss:
    """One shard's contribution. Summed over all shards of a batch, each field is the batch's figure."""

    value: Tensor
    terms: dict[str, Tensor]
    """For the log."""
    weight: Tensor | None = None
    """If given, the batch's gradient is divided by its sum."""


@dataclass(frozen=True, kw_only=True)
class Epoch:
    """What holds for one epoch. An objective adds its own values in a subclass."""

    number: int
    batches: list[Batch]
    loss_scale: float = 1.0
    """How many times larger than cross-entropy's the gradient is."""


class Objective[EpochType: Epoch](ABC):
    name: str
    epochs: int
    optimiser: OptimiserPlan
    views: Views
    can_be_captured: ClassVar[bool] = False
    """Whether `loss` reads nothing that changes but the epoch's floats and tensors, and tensors changed in place."""

    @abstractmethod
    def begin_epoch(self, number: int, generator: torch.Generator) -> EpochType:
        """Changes nothing, and gives the same in every process."""

    @abstractmethod
    def views_of(self, part: int) -> tuple[View, ...]:
        """Those that `loss` needs of this part of every batch."""

    @abstractmethod
    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: EpochType) -> Loss:
        """Must not wait for the device."""

    def end_epoch(self, network: nn.Module, epoch: EpochType) -> dict[str, float]:
        """Work between epochs, and figures for the log."""
        return {}

    def weight_average(self, network: nn.Module) -> WeightAverage:
        """The loop keeps it up to date."""
        return WeightAverage(network, self.optimiser.average)

    def logit_shift(self) -> Tensor:
        """What to add to the network's logits when predicting."""
        return torch.zeros(())

    def state(self) -> dict[str, Tensor]:
        """All that it carries from one epoch to the next."""
        return {}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(state[name])

    def tallies(self) -> dict[str, Tally]:
        """All that changes within an epoch."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tally)}
