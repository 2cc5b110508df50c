"""One checkpoint file per finished epoch, and others within long ones. The newest two are kept, as a fallback."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.engine.objective import Objective
from cores_star.engine.optimisers import Muon
from cores_star.store.migrations import posterior_from_version_2
from cores_star.store.tensor_files import FORMAT_VERSIONS, prefixed, read_tensors, section, write_tensors

_KEPT = 2

History = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    history: History
    """One record for each finished epoch of the run, with its `stage`."""
    tensors: dict[str, Tensor]
    scaler: dict[str, Any]
    within: dict[str, Any] | None = None
    """Of an unfinished epoch: its `stage`, and the `steps` done, `skipped` steps and `seconds` so far."""
    is_from_earlier_release: bool = False

    @property
    def stage(self) -> str:
        return (self.within or self.history[-1])["stage"]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("epoch-*.safetensors"), key=lambda path: path.stem)

    def save(self, checkpoint: Checkpoint) -> None:
        steps = f"-step-{checkpoint.within['steps']:09d}" if checkpoint.within else ""
        path = self.folder / f"epoch-{len(checkpoint.history):07d}{steps}.safetensors"
        header = {"history": checkpoint.history, "scaler": checkpoint.scaler, "within": checkpoint.within}
        write_tensors(path, "checkpoint", checkpoint.tensors, header)
        for old in [file for file in self._files() if file.stem <= path.stem][:-_KEPT]:
            old.unlink()

    def newest(self) -> Checkpoint | None:
        files = self._files()
        for path in reversed(files):
            try:
                tensors, header, version = read_tensors(path, "checkpoint", "Falling back to the one before.")
            except CoresStarError as error:
                if error.__cause__ is None or isinstance(error.__cause__, MemoryError):  # the file is sound
                    raise
                warn(str(error))
            else:
                return Checkpoint(
                    history=header["history"],
                    tensors=posterior_from_version_2(tensors, "objective.") if version == 2 else tensors,
                    scaler=header["scaler"],
                    within=header.get("within"),
                    is_from_earlier_release=version < FORMAT_VERSIONS["checkpoint"],
                )
        if files:
            raise CoresStarError(
                f"Every checkpoint in {self.folder} is damaged. Delete that folder to train from the start."
            )
        return None


def training_tensors(network: nn.Module, optimiser: torch.optim.Optimizer, objective: Objective) -> dict[str, Tensor]:
    tensors = prefixed("network", network.state_dict()) | prefixed("objective", objective.state())
    for number, parameter in enumerate(_stored_order(network, optimiser)):
        tensors |= prefixed(f"optimiser.{number}", optimiser.state.get(parameter, {}))
    return tensors


def restore(
    tensors: dict[str, Tensor], network: nn.Module, optimiser: torch.optim.Optimizer, objective: Objective
) -> None:
    network.load_state_dict(section("network", tensors))
    objective.restore(section("objective", tensors))
    for name, sums in section("tally", tensors).items():
        objective.tallies()[name].restore(sums)
    for number, parameter in enumerate(_stored_order(network, optimiser)):
        for name, saved in section(f"optimiser.{number}", tensors).items():
            # Matching the parameter's memory layout keeps the arithmetic, and so the rounding, the same.
            like_parameter = saved.shape == parameter.shape and name != "step"
            optimiser.state[parameter][name] = torch.empty_like(parameter).copy_(saved) if like_parameter else saved


def _stored_order(network: nn.Module, optimiser: torch.optim.Optimizer) -> list[nn.Parameter]:
    """The format's numbering, which no change to the parameter groups may move: AdamW's has `head` last."""
    if isinstance(optimiser, Muon):
        return [parameter for group in optimiser.param_groups for parameter in group["params"]]
    named = dict(network.named_parameters())
    last = ("head.", "first.head.", "second.head.") if isinstance(optimiser, torch.optim.AdamW) else ()
    body = [parameter for name, parameter in named.items() if parameter.requires_grad and not name.startswith(last)]
    return body + [parameter for name, parameter in named.items() if name.startswith(last)]
