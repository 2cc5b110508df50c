"""A recipe's flags, derived from the settings' dataclasses."""

from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from cores_star.methods.registry import METHODS, RULES, Entry
from cores_star.settings.config import Config, SieveConfig
from cores_star.settings.flat import Settings, settings_of


@dataclass(frozen=True, kw_only=True)
class _RunFlags:
    out: Path | None = None
    """The run's folder. None: a new one under runs/."""
    resume: tyro.conf.FlagCreatePairsOff[bool] = False
    """Continue the run in --out from its last checkpoint."""
    config: Path | None = None
    """Take the settings from a run's config.json. Other flags override them."""


def _with_choices(section: Any, name: str, entries: dict[str, Entry], *others: Any, bases: tuple = ()) -> Any:
    """`section` again, with the flag `name` taking its choices and its help from `entries`."""
    text = " ".join(f"{choice}: {entry.summary}." for choice, entry in entries.items())
    choices = Annotated[str, tyro.conf.arg(help=text, metavar=f"{{{','.join(entries)}}}")]
    fields = [(name, choices), *others]
    namespace = {"__doc__": section.__doc__}
    return make_dataclass("Flags", fields, bases=(section, *bases), namespace=namespace, frozen=True, kw_only=True)


def parse_flags(
    recipe: Config, arguments: Sequence[str], description: str, program: str | None = None
) -> tuple[Any, Settings]:
    """The parsed flags, and those settings that were spelt out: only they may override a preset or a saved run."""
    sieve = _with_choices(SieveConfig, "rule", RULES)
    kind = _with_choices(Config, "method", METHODS, ("sieve", sieve), bases=(_RunFlags,))
    default = kind(**vars(recipe) | {"sieve": sieve(**vars(recipe.sieve))})
    description = f"{description}\n\nThe defaults shown are the fast preset's."
    flags = tyro.cli(kind, default=default, args=arguments, description=description, prog=program, use_underscores=True)
    spelt = {argument[2:].partition("=")[0].replace("-", "_") for argument in arguments if argument.startswith("--")}
    spelt |= {name.replace(".no_", ".").removeprefix("no_") for name in spelt}
    return flags, {
        name: value for name, value in settings_of(flags).items() if name in spelt & set(settings_of(recipe))
    }
