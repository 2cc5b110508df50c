"""Checkpoint files, written beside the training thread. The newest two are kept, as a fallback."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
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
        self._held: Checkpoint | None = None
        self._writing: Future[None] | None = None

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("epoch-*.safetensors"), key=lambda path: path.stem)

    def hold(self, checkpoint: Checkpoint) -> None:
        """Copy it where its tensors are, which is quick. Only the newest that is held can be written."""
        self._held = None
        tensors = {name: tensor.detach().clone() for name, tensor in checkpoint.tensors.items()}
        self._held = replace(checkpoint, history=list(checkpoint.history), tensors=tensors)

    def begin_writing(self) -> None:
        self._wait()
        if self._held:
            thread = ThreadPoolExecutor(1)
            self._writing, self._held = thread.submit(self.save, self._held), None
            thread.shutdown(wait=False)

    def flush(self) -> None:
        self.begin_writing()
        self._wait()

    def _wait(self) -> None:
        """Raises the last write's error."""
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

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
    parameters = _stored_order(network, optimiser)
    if any(int(name.partition(".")[0]) >= len(parameters) for name in section("optimiser", tensors)):
        return  # an earlier release unfroze more of the backbone, so the optimiser starts afresh
    for number, parameter in enumerate(parameters):
        for name, saved in section(f"optimiser.{number}", tensors).items():
            # Matching the parameter's memory layout keeps the arithmetic, and so the rounding, the same.
            like_parameter = saved.shape == parameter.shape and name != "step"
            value = torch.empty_like(parameter).copy_(saved) if like_parameter else saved
            # A fused optimiser counts its steps on the device.
            optimiser.state[parameter][name] = value.to(parameter.device) if optimiser.defaults.get("fused") else value


def _stored_order(network: nn.Module, optimiser: torch.optim.Optimizer) -> list[nn.Parameter]:
    """The format's numbering, which no change to the parameter groups may move: AdamW's has `head` last."""
    if isinstance(optimiser, Muon):
        return [parameter for group in optimiser.param_groups for parameter in group["params"]]
    named = dict(network.named_parameters())
    last = ("head.", "first.head.", "second.head.") if isinstance(optimiser, torch.optim.AdamW) else ()
    body = [parameter for name, parameter in named.items() if parameter.requires_grad and not name.startswith(last)]
    return body + [parameter for name, parameter in named.items() if name.startswith(last)]
