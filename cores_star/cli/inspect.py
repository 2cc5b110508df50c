"""`cores-star inspect`."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from cores_star.settings.config import DataConfig


@dataclass(frozen=True)
class _Model:
    name: str | None = None
    """A backbone, to check that it can be loaded."""


@dataclass(frozen=True)
class Inspect:
    """Show what a run would read: layout, classes, missing and skipped files, time and disk."""

    path: Positional[Path]
    """What you would give to --data.root."""
    data: DataConfig = field(default_factory=DataConfig)
    model: _Model = field(default_factory=_Model)

    def execute(self) -> None:
        from cores_star.commands.inspection import inspect

        inspect(self.path, self.data, self.model.name)
