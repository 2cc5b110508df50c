"""The TensorBoard log. A step is an epoch, counted from 1 through both stages."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import SCALARS, EventAccumulator
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from cores_star.common.errors import CoresStarError
from cores_star.engine.trackers import Trackers

# These run through both stages. TensorBoard sorts by name, so they come first.
_AT_A_GLANCE = ("accuracy", "balanced_accuracy", "kept_share", "loss", "wrong_label_f1")


class Board:
    """Writes nothing if `folder` is None, as in every process but the main one. A curve appears once it has moved."""

    def __init__(self, folder: Path | None, finished_epochs: int) -> None:
        self.folder = folder
        self._trackers: Trackers | None = None
        self._flat: dict[str, list[tuple[float, int]] | None] = {}
        self._writer: SummaryWriter | None = None
        if folder is not None:
            if finished_epochs == 0:
                for stale in folder.glob("events.out.tfevents.*"):
                    stale.unlink()
            elif any(time.time() - file.stat().st_mtime < 1 for file in folder.glob("events.out.tfevents.*")):
                time.sleep(1)  # files are read in the order of their names, which count whole seconds
            self._writer = SummaryWriter(str(folder), purge_step=finished_epochs + 1 if finished_epochs else None)
            # Only the log knows them all: an epoch that was not saved may have let out a curve's earlier points.
            moved = EventAccumulator(str(folder), purge_orphaned_data=False).Reload().Tags()[SCALARS]
            self._flat = dict.fromkeys(moved)

    def _write(self, action: Callable[[SummaryWriter], object]) -> None:
        try:
            if self._writer is not None:
                action(self._writer)
        except OSError as error:
            self._writer = None
            raise CoresStarError(
                f"Cannot write to {self.folder}: {error.strerror}. Earlier files are intact. "
                "Check the free space there."
            ) from error

    def scalars(self, group: str, values: Mapping[str, float], step: int) -> None:
        for name, value in values.items():
            self._scalar(f"{group}/{name}", value, step)

    def _scalar(self, tag: str, value: float, step: int) -> None:
        for point in self._once_moved(tag, value, step):
            self._write(methodcaller("add_scalar", tag, *point))

    def _once_moved(self, tag: str, value: float, step: int) -> list[tuple[float, int]]:
        """The points that are due."""
        if (held := self._flat.setdefault(tag, [])) is None:
            return [(value, step)]
        held.append((value, step))
        if math.isclose(value, held[0][0], rel_tol=1e-6):
            return []
        self._flat[tag] = None
        return held

    def go_on_from(self, history: list[dict[str, Any]]) -> None:
        """An earlier launch has written what was due of these epochs."""
        for step, record in enumerate(history, 1):
            for tag, value in _curves(record).items():
                self._once_moved(tag, value, step)

    def also_log_to(self, trackers: Trackers, history: list[dict[str, Any]]) -> None:
        """A tracker begins a new run at every launch, so it is told the earlier epochs first."""
        self._trackers = trackers
        for step, record in enumerate(history, 1):
            trackers.log(_tagged(record), step)

    def epoch(self, record: Mapping[str, Any], step: int) -> None:
        for tag, value in _curves(record).items():
            self._scalar(tag, value, step)
        self._write(SummaryWriter.flush)
        if self._trackers:
            self._trackers.log(_tagged(record), step)

    def histogram(self, tag: str, values: np.ndarray, step: int) -> None:
        if len(values):
            self._write(lambda writer: writer.add_histogram(tag, values, step, bins="sqrt", max_bins=60))

    def image(self, tag: str, image: Tensor) -> None:
        self._write(lambda writer: writer.add_image(tag, image, 0))

    def settings(self, settings: Mapping[str, object]) -> None:
        rows = "".join(f"| {name} | `{str(value).replace('`', '')}` |\n" for name, value in settings.items())
        self._write(lambda writer: writer.add_text("settings", f"| Setting | Value |\n|---|---|\n{rows}", 0))

    def close(self, *, failed: bool = False) -> None:
        with suppress(CoresStarError):
            self._write(SummaryWriter.close)
        if self._trackers:
            self._trackers.close(failed)


def _tagged(record: Mapping[str, Any]) -> dict[str, float]:
    figures = {name: value for name, value in record.items() if name not in ("epoch", "seconds")}
    return {f"{record['stage']}/{name}": value for name, value in figures.items() if isinstance(value, int | float)}


def _curves(record: Mapping[str, Any]) -> dict[str, float]:
    return _tagged(record) | {f"at_a_glance/{name}": record[name] for name in _AT_A_GLANCE if name in record}
