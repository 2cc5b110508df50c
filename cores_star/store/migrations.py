"""Bringing the content of older files to today's form. docs/formats.md says what each version holds."""

from collections.abc import Mapping
from typing import Any

from cores_star.settings.additions import ALL_OFF
from cores_star.settings.config import Config, Preset
from cores_star.settings.flat import Settings, settings_of
from cores_star.settings.presets import preset_settings

_REMOVED_IN_VERSION_4 = ("consistency.targets", "augment.cached_views", "augment.cached_images", "data.validation")
_ADDED_IN_VERSION_4 = (
    "sieve.class_thresholds",
    "consistency.aligned",
    "consistency.temperature",
    "consistency.label_weight",
)
_WIDTHS_IN_VERSION_3 = {"standard": 64, "long": 48}


def migrated_settings(settings: Settings, version: int) -> Settings:
    for migrate in (_settings_from_version_1, _settings_from_version_2, _settings_from_version_3)[version - 1 :]:
        settings = migrate(settings)
    return settings


def _settings_from_version_1(settings: Settings) -> Settings:
    """Adds the settings that version 1 lacks, with the values that say what it did."""
    added: Settings = {"data.class_level": 1, "data.part_column": "", "data.pixel_range": "per-image"}
    added |= {"data.fit": "stretch", "model.embedding": "fp32", "model.fine_tune": False}
    # A table could name any file, but a folder was searched for these alone.
    if not str(settings.get("data.root")).lower().endswith((".csv", ".tsv", ".txt", ".xlsx", ".xlsm")):
        added["data.include"] = "*.jpg,*.jpeg,*.jpe,*.jfif,*.png,*.webp,*.bmp,*.tif,*.tiff,*.gif,*.avif,*.heic"
    return added | settings


def _settings_from_version_2(settings: Settings) -> Settings:
    """Likewise."""
    added: Settings = {"model.features": "raw", "model.thawed_blocks": None}
    return added | {"data.annotator_column": "", "data.copies_together": False, "data.unlabelled_folder": ""} | settings


def _settings_from_version_3(settings: Settings) -> Settings:
    """The paper's rule had none of the additions. Under the adaptive rule, they take the place of the old targets."""
    migrated = {name: value for name, value in settings.items() if name not in _REMOVED_IN_VERSION_4}
    if settings.get("data.validation"):
        migrated["data.holdout"] = settings["data.validation"]
    if settings.get("sieve.start", 0) is None:
        del migrated["sieve.start"]
    if "sieve.optimiser.kind" in settings:  # a run wrote it, and so it leaves nothing to today's presets
        migrated = {"sieve.strong_views": False, "consistency.optimiser.average": 0.0} | migrated
        if settings.get("data.name") == "images":  # it has read them so, without asking
            migrated |= {"data.pages": "first", "data.alpha": "transparency", "data.joined_tags": True}
    if settings.get("sieve.rule") == "paper":
        migrated |= {name: ALL_OFF[name] for name in (*_ADDED_IN_VERSION_4, "consistency.reviews")}
    return migrated


def likely_requested(settings: Settings) -> frozenset[str]:
    """Before version 4 no file says what its user chose. Both stages' settings are taken to follow from the model."""
    preset: Preset = settings.get("preset") or "fast"
    data_set = {"data.name": settings.get("data.name")}
    usual = settings_of(Config()) | preset_settings(preset, data_set)
    usual["model.width"] = _WIDTHS_IN_VERSION_3.get(preset, 32)
    of_a_stage = {name for name in settings if name.startswith(("sieve.", "consistency.")) and name != "sieve.rule"}
    return frozenset(name for name, value in settings.items() if name not in of_a_stage and value != usual[name])


def posterior_from_version_2(arrays: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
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
