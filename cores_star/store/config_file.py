"""Reading and writing `config.json`. A file may give any subset of the settings."""

import json
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cores_star.common.errors import CoresStarError, check_format_version, reading
from cores_star.common.files import write_bytes
from cores_star.settings.additions import method_in_words
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings, StoredSettings, check_settings, flatten, nested_settings
from cores_star.store.migrations import likely_requested, migrated_settings

FORMAT_VERSION = 4
_MOST_BYTES = 2**20
_LIBRARIES = ("cores-star", "torch", "torchvision", "kornia", "accelerate", "numpy")
_RECORDS = (
    "format_version",
    "what_ran",
    "requested",
    "versions",
    "data_fingerprint",
    "held_out_fingerprint",
    "backbone",
)


def write_config(
    path: Path,
    config: Config,
    data_fingerprint: str,
    held_out_fingerprint: str | None = None,
    backbone: dict[str, str | None] | None = None,
) -> None:
    content = {
        "format_version": FORMAT_VERSION,
        "what_ran": method_in_words(config),
        "requested": sorted(config.requested),
        **nested_settings(config),
        "data_fingerprint": data_fingerprint,
        "held_out_fingerprint": held_out_fingerprint,
        "backbone": backbone,
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_config(path: Path) -> tuple[StoredSettings, dict[str, Any]]:
    """The file's settings, and the records of the run that they were for."""
    with reading(path, "config file", "Use a run's config.json, or a JSON object with some of its settings."):
        if path.stat().st_size > _MOST_BYTES:
            raise ValueError("it is larger than 1 MiB")
        content = json.loads(path.read_bytes())
        check_format_version(path, content.get("format_version", 1), FORMAT_VERSION)
        nested = {name: value for name, value in content.items() if name not in _RECORDS}
        records = {name: content[name] for name in _RECORDS if name in content}
        version = content.get("format_version", FORMAT_VERSION)
        return checked_settings(path, nested, content.get("requested"), version), records


def checked_settings(source: Path, nested: Settings, requested: list[str] | None, version: int) -> StoredSettings:
    """Without a list of the `requested` ones, as in a file written by hand, all settings count as requested."""
    settings = migrated_settings(flatten(nested), version)
    try:
        check_settings(settings)
    except CoresStarError as error:
        raise CoresStarError(f"In {source}: {error}") from error
    if requested is None:
        return StoredSettings(settings, frozenset(settings) if version > 3 else likely_requested(settings))
    return StoredSettings(settings, frozenset(requested).intersection(settings))
