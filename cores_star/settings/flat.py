"""Settings as a flat mapping from flag names, such as `sieve.epochs`, to values."""

import dataclasses
import difflib
import os
from collections.abc import Mapping
from functools import cache
from types import UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from cores_star.common.errors import CoresStarError
from cores_star.settings.config import Config
from cores_star.settings.plan import Plan

Settings = dict[str, Any]


class StoredSettings(NamedTuple):
    """The settings of an earlier run, from its config.json or its split."""

    values: Settings
    requested: frozenset[str]
    """The names of those that its user chose."""


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for name, value in nested.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {f"{prefix}{name}": value}
    return flat


def settings_of(config: Config) -> Settings:
    return flatten(nested_settings(config))


def nested_settings(config: Config) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(config).items() if name != "requested"}


def given_settings(section: Any, prefix: str = "") -> Settings:
    """The overrides of a `Config` and its sections."""
    given: Settings = {}
    for name, value in section.overrides.items():
        given |= (
            given_settings(value, f"{prefix}{name}.") if dataclasses.is_dataclass(value) else {prefix + name: value}
        )
    return given


def build_plan(settings: Mapping[str, Any]) -> Plan:
    return _build(Plan, "", settings)


def build_config(settings: Mapping[str, Any]) -> Config:
    """The defaults with `settings` applied, each checked for its name, type and range."""
    known = settings_of(Config())
    for name in settings:
        if name not in known:
            similar = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {similar[0]}?" if similar else "A recipe's --help lists them."
            raise CoresStarError(f"There is no setting {name!r}. {hint}")
    return _build(Config, "", settings)


def check_settings(settings: Mapping[str, Any]) -> None:
    """Check a part of the settings by itself. The stand-ins pass the checks that involve a second setting."""
    build_config({"model.name": "any/backbone", "sieve.ramp_start": 0.0, "sieve.ramp_end": 1.0} | dict(settings))


@cache
def _field_types(section: type) -> dict[str, Any]:
    return get_type_hints(section)


def _build(section: Any, prefix: str, settings: Mapping[str, Any]) -> Any:
    values = {}
    for name, kind in _field_types(section).items():
        flag = prefix + name
        if dataclasses.is_dataclass(kind):
            values[name] = _build(kind, f"{flag}.", settings)
        elif flag in settings:
            values[name] = _checked(flag, settings[flag], kind)
    return section(**values)


def _checked(flag: str, value: Any, kind: Any) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    expected: list[str] = []
    for option in get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,):
        if get_origin(option) is Literal:
            if value in get_args(option):
                return value
            expected += get_args(option)
        elif type(value) is option or (option is float and type(value) is int):
            return value
        else:
            expected.append(option.__name__.removesuffix("Type"))
    raise CoresStarError(f"--{flag} must be {' or '.join(expected)}, not {value!r}.")
