"""The optimisers. Each parameter group carries its own share of the scheduled learning rate."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cores_star.settings.plan import OptimiserPlan

# Keller Jordan's coefficients for the Newton-Schulz iteration.
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


def _orthogonalised(matrix: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(3):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov SGD, with orthogonalised updates and a fixed norm for the groups marked `orthogonal`.

    torch.optim.Muon takes no convolution filters and computes in bfloat16, which is very slow on most CPUs.
    """

    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": 0.85, "weight_decay": 0.0, "orthogonal": False})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                state = self.state[parameter]
                if not state:
                    state["momentum_buffer"] = torch.zeros_like(parameter)
                momentum = state["momentum_buffer"].mul_(group["momentum"]).add_(gradient)
                update = gradient.add_(momentum, alpha=group["momentum"])
                if group["orthogonal"]:
                    # BatchNorm follows, so the norm changes no output; fixing it fixes the relative step size.
                    parameter.mul_(len(parameter) ** 0.5 / parameter.square().sum().sqrt())
                    update = _orthogonalised(update.flatten(1)).view(parameter.shape)
                parameter.sub_(update.to(parameter.dtype) * group["lr"])


@dataclass(frozen=True)
class ParameterGroup:
    parameters: list[nn.Parameter]
    rate_factor: float = 1.0
    """Heeded by AdamW, the optimiser for fine-tuning."""
    penalty: float = 0.0
    """Half of it, times the parameters' squared length, counts as part of the loss."""


def build_optimiser(
    trained: list[ParameterGroup], config: OptimiserPlan, *, captured: bool = False
) -> torch.optim.Optimizer:
    """Only PyTorch's fused optimisers take a learning rate that is on the device, as a `captured` step's is."""

    def penalise(*_: object) -> None:
        for group in trained:
            for parameter in group.parameters if group.penalty else ():
                if parameter.grad is not None:
                    parameter.grad.add_(parameter.detach(), alpha=group.penalty)

    optimiser = _optimiser(trained, config, captured)
    optimiser.register_step_pre_hook(penalise)
    return optimiser


def _optimiser(trained: list[ParameterGroup], config: OptimiserPlan, captured: bool) -> torch.optim.Optimizer:
    rate, decay = config.learning_rate, config.weight_decay
    if config.kind == "adamw":
        groups: list[dict[str, Any]] = [
            {"params": group.parameters, "scale_free": True, "rate_factor": group.rate_factor} for group in trained
        ]
        return torch.optim.AdamW(groups, rate, weight_decay=decay, fused=captured or None, capturable=captured)
    parameters = [parameter for group in trained for parameter in group.parameters]
    if config.kind == "sgd":
        nesterov, fused = config.momentum > 0, captured or None
        return torch.optim.SGD(parameters, rate, config.momentum, weight_decay=decay, nesterov=nesterov, fused=fused)
    matrices = [parameter for parameter in parameters if parameter.ndim == 2]
    classes = len(matrices[-1]) if matrices else 1  # with more classes, each row of the head gets less gradient
    filters = {"momentum": config.momentum, "orthogonal": True, "scale_free": True}
    groups = [
        {"params": [parameter for parameter in parameters if parameter.ndim > 2]} | filters,
        {"params": matrices, "weight_decay": 4e-4, "rate_factor": min(classes**0.5 / 2, 5.0)},
        {"params": [parameter for parameter in parameters if parameter.ndim < 2], "rate_factor": 5.0},
    ]
    return Muon(groups, rate)


def group_rates(optimiser: torch.optim.Optimizer, rate: float, loss_scale: float) -> list[float]:
    """Divided by `loss_scale` wherever a larger gradient would mean a larger step."""
    return [
        rate * group.get("rate_factor", 1.0) / (1.0 if group.get("scale_free") else loss_scale)
        for group in optimiser.param_groups
    ]
