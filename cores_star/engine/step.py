"""One optimiser step over a global batch. It does not wait for the device, so it can be captured as it stands."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from augment.transfer import to_device
from cores_star.engine.average import WeightAverage
from cores_star.engine.capture import Captured
from cores_star.engine.feed import Feed, Passes
from cores_star.engine.objective import Epoch, Objective
from cores_star.engine.optimisers import ParameterGroup, build_optimiser, group_rates
from cores_star.engine.runtime import Runtime
from cores_star.engine.schedules import learning_rate_at
from cores_star.settings.plan import Plan

Terms = dict[str, Tensor]
"""This process's part of the logged terms, and of their total as `loss`."""
Rates = list[float] | Tensor
"""A step's learning rate for each parameter group, and last the weight of its result in the average."""


class Step:
    def __init__(
        self, network: nn.Module, groups: list[ParameterGroup], objective: Objective, plan: Plan, runtime: Runtime
    ) -> None:
        self.objective, self.runtime, self.captures = objective, runtime, plan.capture and objective.can_be_captured
        self.average: WeightAverage = objective.weight_average(network)
        self.optimiser = build_optimiser(groups, objective.optimiser, captured=self.captures)
        self.parameters = [parameter for group in groups for parameter in group.parameters]
        self.gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        for parameter, gradient in zip(self.parameters, self.gradients, strict=True):
            parameter.grad = gradient
        # Accelerate patches the module that it is given. A wrapper takes that, and evaluation stays in float32.
        # `evaluation_mode` only leaves out DistributedDataParallel, whose hooks cannot be part of a captured step.
        self.network = runtime.accelerator.prepare_model(nn.Sequential(network), False, evaluation_mode=True)
        self.prepared: Any = runtime.accelerator.prepare_optimizer(self.optimiser)
        runtime.share_all([*network.state_dict().values(), *self.average.tensors.values()])

        self.feed = Feed(objective, runtime, plan.accumulation, fixed_shapes=self.captures)
        self._loss = torch.compile(objective.loss) if plan.compile else objective.loss
        capture: Callable[[Any], Any] = Captured if self.captures else lambda function: function
        if runtime.world_size == 1:
            self._run = capture(partial(self._whole, self._backward, self._update))
        else:  # the collective stays between two graphs
            self._run = partial(self._whole, capture(self._backward), capture(self._update))

    def through(self, epoch: Epoch, first: int = 0) -> Iterator[Callable[[], Terms]]:
        """The epoch's steps from `first` on, each ready to be taken."""
        self._epoch = epoch
        rates: Any = [self.rates(epoch, step) for step in range(len(epoch.batches))]
        values = {}
        if self.captures:  # a graph would keep the first epoch's numbers for ever, unless they are its inputs
            device = self.objective.views.device
            numbers = {name: value for name, value in vars(epoch).items() if isinstance(value, float | Tensor)}
            values = {name: to_device(torch.as_tensor(value), device) for name, value in numbers.items()}
            rates = to_device(torch.tensor(rates), device)
        for step, passes in enumerate(self.feed.steps(epoch.batches, first), first):
            yield partial(self._run, passes, values, rates[step])

    def rates(self, epoch: Epoch, step: int) -> list[float]:
        steps, epochs = len(epoch.batches), self.objective.epochs
        scheduled = learning_rate_at((epoch.number + step / steps) / epochs, self.objective.optimiser)
        return [*group_rates(self.optimiser, scheduled, epoch.loss_scale), self.average.weight(1 / (steps * epochs))]

    def _whole(
        self, backward: Callable, update: Callable, passes: Passes, values: dict[str, Tensor], rates: Rates
    ) -> Terms:
        terms, weights = backward(passes, values)
        self.runtime.total_all([*self.gradients, *weights])
        return update(terms, weights, rates)

    def _backward(self, passes: Passes, values: dict[str, Any]) -> tuple[Terms, list[Tensor]]:
        torch._foreach_zero_(self.gradients)
        epoch, losses = replace(self._epoch, **values), []
        for samples in passes:
            losses.append(self._loss(self.network, samples, epoch))
            self.runtime.accelerator.backward(losses[-1].value)
        terms = [loss.terms | {"loss": loss.value} for loss in losses]
        weights = [loss.weight for loss in losses if loss.weight is not None]
        sums = {name: torch.stack([part[name].detach() for part in terms]).sum() for name in terms[0]}
        return sums, [torch.stack(weights).sum()] if weights else []

    def _update(self, terms: Terms, weights: list[Tensor], rates: Rates) -> Terms:
        for weight in weights:
            divisor = weight.clamp(min=1e-12)
            torch._foreach_div_(self.gradients, divisor)
            terms = {name: value / divisor for name, value in terms.items()}
        if (clip := self.objective.optimiser.clip) is not None:
            self.runtime.accelerator.clip_grad_norm_(self.parameters, clip)
        for number, group in enumerate(self.optimiser.param_groups):
            group["lr"] = rates[number]
        with self.runtime.accelerator.autocast():  # for Muon's matrix products
            self.prepared.step()
        self.average.update(rates[-1])
        return terms
