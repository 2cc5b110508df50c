"""A recipe's flags, derived from the settings' dataclasses. Parsing gives only those that were spelt out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_type_hints

import docstring_parser
import tyro

from cores_star.methods.registry import METHODS, RULES
from cores_star.settings.choices import Entry
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings, flatten, settings_of
from cores_star.settings.presets import preset_settings, usual_preset

_CHOICES: dict[str, Mapping[str, Entry]] = {"method": METHODS, "sieve.rule": RULES}
_NO_FLAGS = ("data.name", "data.layout", "requested")


@dataclass(frozen=True, kw_only=True)
class RunFlags:
    """Those that say where a run is, and are no part of its settings."""

    out: Path | None = None
    """The run's folder. None: a new one under runs/."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint."""
    config: Path | None = None
    """Take the settings from a run's config.json. Other flags override them."""


def parse_flags(
    recipe: Settings, arguments: Sequence[str], description: str, program: str | None = None
) -> tuple[RunFlags, Settings]:
    preset = recipe.get("preset") or usual_preset(recipe)
    defaults = vars(RunFlags()) | settings_of(Config()) | preset_settings(preset, recipe) | {"preset": None} | recipe
    flags = _optional_keys(_flag_types(RunFlags, "", defaults) | _flag_types(Config, "", defaults))
    description = f"{description}\n\nThe defaults shown are the {preset} preset's."
    given = flatten(tyro.cli(flags, args=arguments, description=description, prog=program, use_underscores=True))
    run = RunFlags(**{field.name: given.pop(field.name) for field in fields(RunFlags) if field.name in given})
    return run, given


def _optional_keys(types: dict[str, Any]) -> Any:
    return TypedDict("Flags", types, total=False)  # type: ignore[operator]


def _flag_types(section: Any, prefix: str, defaults: Settings) -> dict[str, Any]:
    kinds = get_type_hints(section, include_extras=True)
    texts = {entry.arg_name: entry.description for entry in docstring_parser.parse_from_object(section).params}
    types: dict[str, Any] = {}
    for name in (field.name for field in fields(section)):
        flag, kind = prefix + name, kinds[name]
        if is_dataclass(kind):
            types[name] = Annotated[
                _optional_keys(_flag_types(kind, f"{flag}.", defaults)), tyro.conf.arg(help=kind.__doc__)
            ]
        elif flag not in _NO_FLAGS:
            types[name] = Annotated[kind, _described(flag, texts[name] or "", defaults[flag])]
    return types


def _described(flag: str, text: str, default: object) -> Any:
    choices = _CHOICES.get(flag, {})
    return tyro.conf.arg(
        help=" ".join(f"{name}: {entry.summary}." for name, entry in choices.items()) or " ".join(text.split()),
        metavar=f"{{{','.join(choices)}}}" if choices else None,
        help_behavior_hint=f"(default: {default})",
    )
