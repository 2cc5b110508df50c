"""Reading and writing `config.json`. A file may give any subset of the settings."""

import dataclasses
import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cores_star.common.errors import CoresStarError, check_format_version, reading
from cores_star.common.files import write_bytes
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings, check_settings, flatten
from cores_star.store.migrations import settings_from_version_1, settings_from_version_2

FORMAT_VERSION = 3
_MOST_BYTES = 2**20
_LIBRARIES = ("cores-star", "torch", "torchvision", "kornia", "accelerate", "numpy")
_RECORDS = ("format_version", "versions", "data_fingerprint", "held_out_fingerprint")


def write_config(path: Path, config: Config, data_fingerprint: str, held_out_fingerprint: str | None = None) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        **dataclasses.asdict(config),
        "data_fingerprint": data_fingerprint,
        "held_out_fingerprint": held_out_fingerprint,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_config(path: Path) -> tuple[Settings, dict[str, Any]]:
    """The file's settings, and the records of the run that they were for."""
    with reading(path, "config file", "Use a run's config.json, or a JSON object with some of its settings."):
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is larger than 1 MiB")
        content = json.loads(path.read_bytes())
        check_format_version(path, content.get("format_version", 1), FORMAT_VERSION)
        nested = {name: value for name, value in content.items() if name not in _RECORDS}
        records = {name: content[name] for name in _RECORDS if name in content}
        return checked_settings(path, nested, content.get("format_version", FORMAT_VERSION)), records


def checked_settings(source: Path, nested: dict[str, Any], format_version: int) -> Settings:
    settings = settings_from_version_1(flatten(nested)) if format_version == 1 else flatten(nested)
    settings = settings_from_version_2(settings) if format_version <= 2 else settings
    try:
        check_settings(settings)
    except CoresStarError as error:
        raise CoresStarError(f"In {source}: {error}") from error
    return settings
