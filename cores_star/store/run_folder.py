"""A run's folder: its file names, and the guards against overwriting or sharing it."""

import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from cores_star.common.errors import CoresStarError


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def split(self) -> Path:
        return self.path / "split.npz"

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def metrics(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "metrics.json"

    @property
    def label_issues(self) -> Path:
        return self.path / "label_issues.csv"

    @property
    def image_issues(self) -> Path:
        return self.path / "image_issues.csv"

    @property
    def held_out_issues(self) -> Path:
        return self.path / "held_out_issues.csv"

    @property
    def annotators(self) -> Path:
        return self.path / "annotators.csv"

    @property
    def label_next(self) -> Path:
        return self.path / "label_next.csv"

    @property
    def tasks(self) -> Path:
        return self.path / "label_studio.json"

    @property
    def rule(self) -> Path:
        return self.path / "rule.safetensors"

    @property
    def frozen_model(self) -> Path:
        return self.path / "frozen.safetensors"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def outputs(self) -> list[Path]:
        """Those that exist."""
        tables = (self.label_issues, self.held_out_issues, self.image_issues, self.annotators, self.label_next)
        records = (self.model, self.split, self.metrics, self.config, self.tasks, self.tensorboard, self.checkpoints)
        return [path for path in (self.report, *tables, *records) if path.exists()]

    def check_free(self, resume: bool) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise CoresStarError(f"{self.path} is a file. --out takes a folder.")
        if self.outputs() and not self.config.exists():
            raise CoresStarError(
                f"{self.path} holds a {self.outputs()[0].name} but no config.json. Choose another --out."
            )
        if self.outputs() and not resume:
            raise CoresStarError(
                f"{self.path} already holds a run. Add --resume to continue it, or choose another --out."
            )

    def lock(self) -> BaseFileLock:
        """The system releases it when the process ends, however that happens."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise CoresStarError(
                f"Another run is writing to {self.path}. Wait for it, or choose another --out."
            ) from None
        return lock


def new_run_path(name: str) -> Path:
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in count(1):
        path = Path("runs") / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if path.is_dir():
                continue
            raise
        return path
    raise AssertionError("count() is endless")


def stage_one_weights(split: Path) -> Path:
    return split.with_name("stage_one.safetensors")


def chosen_features(split: Path) -> Path:
    return split.with_name("features.safetensors")
