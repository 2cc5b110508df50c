"""One checkpoint file per finished epoch. The newest two are kept, so that a damaged one has a fallback."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.store.tensor_files import read_tensors, write_tensors

_KEPT = 2

History = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    history: History
    """One record for each finished epoch of the run, with its `stage`."""
    tensors: dict[str, Tensor]
    scaler: dict[str, Any]

    @property
    def stage(self) -> str:
        return self.history[-1]["stage"]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _files(self) -> list[Path]:
        return sorted(self.folder.glob("epoch-*.safetensors"))

    def save(self, checkpoint: Checkpoint) -> None:
        path = self.folder / f"epoch-{len(checkpoint.history):07d}.safetensors"
        header = {"history": checkpoint.history, "scaler": checkpoint.scaler}
        write_tensors(path, "checkpoint", checkpoint.tensors, header)
        for old in [file for file in self._files() if file <= path][:-_KEPT]:
            old.unlink()

    def newest(self) -> Checkpoint | None:
        files = self._files()
        for path in reversed(files):
            try:
                tensors, header = read_tensors(path, "checkpoint", "Falling back to the one before.")
            except CoresStarError as error:
                if error.__cause__ is None:  # sound, but from a later release
                    raise
                warn(str(error))
            else:
                return Checkpoint(history=header["history"], tensors=tensors, scaler=header["scaler"])
        if files:
            raise CoresStarError(
                f"Every checkpoint in {self.folder} is damaged. Delete that folder to train from the start."
            )
        return None
