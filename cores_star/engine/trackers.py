"""Accelerate's other trackers, which get the settings and each epoch's figures."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError, brief, look_up

_PROJECT = "cores-star"
# Accelerate can only end a run as finished.
_ENDING_AS_FAILED: dict[str, Callable[[Any], object]] = {
    "mlflow": lambda tracker: import_module("mlflow").end_run("FAILED"),
    "wandb": lambda tracker: tracker.tracker.finish(exit_code=1),
}


def tracker_names(log_with: str) -> list[str]:
    """Those besides TensorBoard, each known and installed."""
    installed = [str(tracker) for tracker in get_available_trackers()]
    names = installed if log_with == "all" else [name.strip().lower() for name in log_with.split(",")]
    for name in names:
        look_up(LOGGER_TYPE_TO_CLASS, name, "--log_with")
        if name not in installed:
            raise CoresStarError(f"The tracker {name} is not installed. Run: pip install {name}")
    return [name for name in dict.fromkeys(names) if name != "tensorboard"]


class Trackers:
    """One that cannot start is an error. One that fails later is left behind, so that it never costs a run."""

    def __init__(self, names: list[str], folder: Path, settings: Mapping[str, object]) -> None:
        self._trackers: dict[str, Any] = {}
        for name in names:
            kind = LOGGER_TYPE_TO_CLASS[name]
            options: dict[str, Any] = {"logging_dir": str(folder / name)} if kind.requires_logging_directory else {}
            try:
                tracker = kind(_PROJECT, **options | (_mlflow_options(folder) if name == "mlflow" else {}))
                tracker.start()
                tracker.store_init_configuration(dict(settings))
            except Exception as error:
                raise CoresStarError(
                    f"Cannot start the tracker {name} ({brief(error)}). Set it up, or drop it from --log_with."
                ) from error
            self._trackers[name] = tracker

    @contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            del self._trackers[name]
            warn(f"The tracker {name} failed ({brief(error)}). The run goes on, and TensorBoard has its curves.")

    def log(self, values: Mapping[str, float], step: int) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._surviving(name):
                tracker.log(dict(values), step=step)

    def close(self, failed: bool) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._surviving(name):
                if failed and name in _ENDING_AS_FAILED:
                    _ENDING_AS_FAILED[name](tracker)
                else:
                    tracker.finish()


def _mlflow_options(folder: Path) -> dict[str, Any]:
    import mlflow

    # The run's runtime takes these out of the environment again.
    os.environ.setdefault("MLFLOW_ALLOW_FILE_STORE", "true")
    if not mlflow.is_tracking_uri_set():
        os.environ["MLFLOW_TRACKING_URI"] = (folder / "mlruns").absolute().as_uri()
    return {"run_name": folder.absolute().name}
