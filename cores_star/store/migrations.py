"""Bringing the content of older files to today's form. docs/formats.md says what each version holds."""

from collections.abc import Mapping
from typing import Any

from cores_star.settings.flat import Settings


def settings_from_version_1(settings: Settings) -> Settings:
    """Adds the settings that version 1 lacks, with the values that say what it did."""
    added: Settings = {"data.class_level": 1, "data.part_column": "", "data.pixel_range": "per-image"}
    added |= {"data.fit": "stretch", "model.embedding": "fp32", "model.fine_tune": False}
    # A table could name any file, but a folder was searched for these alone.
    if not str(settings.get("data.root")).lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".xlsm")):
        added["data.include"] = "*.jpg,*.jpeg,*.jpe,*.jfif,*.png,*.webp,*.bmp,*.tif,*.tiff,*.gif,*.avif,*.heic"
    return added | settings


def settings_from_version_2(settings: Settings) -> Settings:
    """Likewise."""
    added: Settings = {"model.features": "raw", "model.thawed_blocks": None, "consistency.targets": "weak-view"}
    return added | {"data.annotator_column": "", "data.copies_together": False, "data.unlabelled_folder": ""} | settings


def verdict_from_version_2(arrays: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Version 2 holds one alternative an image, calls its probability `chances`, and writes -1 for unknown."""
    migrated = dict(arrays)
    alternatives, chances, evidence = (
        migrated.pop(prefix + name, None) for name in ("alternatives", "chances", "evidence")
    )
    if alternatives is not None and (alternatives >= 0).all():
        migrated[f"{prefix}alternatives"] = alternatives[:, None]
        migrated[f"{prefix}probabilities"] = chances[:, None]
        migrated[f"{prefix}evidence"] = evidence
    return migrated
