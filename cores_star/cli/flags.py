"""A recipe's flags, derived from the settings' dataclasses."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from cores_star.settings.config import Config
from cores_star.settings.flat import Settings, settings_of


@dataclass(frozen=True, kw_only=True)
class _RunFlags:
    out: Path | None = None
    """The run's folder. None: a new one under runs/."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Continue the run in --out from its last checkpoint."""
    config: Path | None = None
    """Take the settings from a run's config.json. Other flags override them."""


@dataclass(frozen=True, kw_only=True)
class Flags(Config, _RunFlags):
    pass


def parse_flags(
    recipe: Config, arguments: Sequence[str], description: str, program: str | None = None
) -> tuple[Flags, Settings]:
    """The parsed flags, and those settings that were spelt out: only they may override a preset or a saved run."""
    default = Flags(**{field.name: getattr(recipe, field.name) for field in dataclasses.fields(recipe)})
    description = f"{description}\n\nThe defaults shown are the fast preset's."
    flags = tyro.cli(
        Flags, default=default, args=arguments, description=description, prog=program, use_underscores=True
    )
    spelt = {argument[2:].partition("=")[0].replace("-", "_") for argument in arguments if argument.startswith("--")}
    spelt |= {name.replace(".no_", ".").removeprefix("no_") for name in spelt}
    return flags, {
        name: value for name, value in settings_of(flags).items() if name in spelt & set(settings_of(recipe))
    }
