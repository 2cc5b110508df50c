"""Combine the sources of settings. Later wins: preset, recipe, split, config file, resumed run, flags."""

import os
from dataclasses import replace
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed, look_up
from cores_star.methods.registry import METHODS, RULES
from cores_star.run.unused_flags import refuse_unused, unused_flags
from cores_star.settings.config import Config, Preset
from cores_star.settings.flat import Settings, StoredSettings, build_config, check_settings, settings_of
from cores_star.settings.plan import Plan
from cores_star.settings.presets import preset_settings, scaled_to_data, usual_preset
from cores_star.store.config_file import read_config
from cores_star.store.run_folder import RunFolder

_PATHS = (
    "data.root",
    "data.images",
    "data.class_names",
    "data.test",
    "data.test_images",
    "data.labels",
    "data.review",
    "split",
)
# These say where things are and how hard to work, not what the experiment is. The data has its own fingerprint.
_READINGS = ("data.class_level", "data.part_column", "data.joined_tags")
_FREE_ON_RESUME = (
    *_PATHS,
    *_READINGS,
    "threads",
    "compile",
    "checkpoint_seconds",
    "log_with",
    "mixed_precision",
    "capture",
)
# Other settings follow from these, unless they are requested.
_DECIDING = (
    "preset",
    "model.name",
    "model.frozen",
    "model.fine_tune",
    "sieve.rule",
    "sieve.optimiser.kind",
    "consistency.optimiser.kind",
)
_NOTHING_STORED = StoredSettings({}, frozenset())


def resolve_run(
    recipe: Settings,
    flags: Settings,
    config_file: Path | None,
    out: Path | None,
    resume: bool,
    *,
    check_unused: bool = True,
) -> Config:
    """With `check_unused`, flags that can have no effect are refused."""
    if out is not None:
        RunFolder(out).check_free(resume)
    elif resume:
        raise CoresStarError("--resume needs --out with the folder of the run to continue.")
    resumed_config = RunFolder(out).config if out and RunFolder(out).config.exists() else None
    flags = _with_launcher_choices(flags)
    check_settings(flags)
    from_file = read_config(config_file)[0] if config_file else _NOTHING_STORED
    resumed = read_config(resumed_config)[0] if resumed_config else _NOTHING_STORED
    split = None if resumed_config else (from_file.values | flags).get("split")
    from_split = _split_settings(Path(split)) if split else _NOTHING_STORED
    # The split is the record of a stage one that has run, on data that cannot change.
    stage_one = {name: value for name, value in _beginning(from_split.values, "sieve.").items() if name != "sieve.rule"}
    changes = _inherited(from_file, flags) | flags
    inherited = _inherited(from_split, changes) | _beginning(from_split.values, "data.")
    inherited |= _inherited(resumed, {}) | _inherited(from_file, flags)
    _check_same_data_set(recipe, inherited, split or config_file or resumed_config)

    chosen = recipe | inherited | stage_one | flags
    given = {name for name, value in flags.items() if value is not None}
    requested = (from_split.requested | from_file.requested | resumed.requested).union(recipe, given)
    _resolved(chosen, chosen.get("preset") or "fast", flags)  # finds mistakes before torch is imported
    preset = chosen.get("preset") or _default_preset(chosen)
    config = _resolved(chosen, preset, flags)
    if not config.model.frozen and (flags.get("model.fine_tune") or flags.get("model.embedding")):
        raise CoresStarError(
            "--model.fine_tune and --model.embedding are for a frozen backbone. Add --preset pretrained."
        )
    if config.require.asked and not (
        config.model.frozen and METHODS[config.method].stages and config.sieve.rule == "adaptive"
    ):
        raise CoresStarError(
            "--require sets its thresholds by cross-validation on a frozen backbone, against the adaptive rule's "
            "posterior. Use --preset pretrained, with the default --method and --sieve.rule."
        )
    if config.model.frozen and config.model.fine_tune is None:
        from cores_star.engine.runtime import has_gpu

        chosen = chosen | {"model.fine_tune": has_gpu() and METHODS[config.method].stages == 2}
        config = _resolved(chosen, preset, flags)
    if check_unused and not resumed_config:
        otherwise = settings_of(Config()) | preset_settings(preset, chosen) | recipe | inherited | stage_one
        refuse_unused(unused_flags(config, flags, otherwise), stage_one)
    return replace(config, requested=requested)


def _inherited(stored: StoredSettings, changes: Settings) -> Settings:
    """An earlier run's settings. If `changes` decide otherwise, only those that it requested, as in a fresh run."""
    values, requested = stored
    if any(changes.get(name) not in (None, values[name]) for name in _DECIDING if name in values):
        return {name: value for name, value in values.items() if name in requested or name == "preset"}
    # What the earlier machine's hardware chose may be very slow on this one.
    return {name: value for name, value in values.items() if name in requested or name != "mixed_precision"}


def _beginning(settings: Settings, prefix: str) -> Settings:
    return {name: value for name, value in settings.items() if name.startswith(prefix)}


def _default_preset(chosen: Settings) -> Preset:
    from cores_star.engine.runtime import has_gpu
    from cores_star.models.backbones import unavailable

    if usual_preset(chosen) == "pretrained":
        backbone = preset_settings("pretrained", chosen)["model.name"]
        if not (reason := unavailable(backbone)):
            return "pretrained"
        raise CoresStarError(
            f"The pretrained backbone {backbone} cannot be had: {reason}. Run once online, or download it elsewhere "
            "and add: --preset pretrained --model.name FOLDER. To train from scratch instead, which is far less "
            "accurate on photos, add --preset fast."
        )
    asks_for_fastnet = "model.width" in chosen and "model.name" not in chosen
    return "full" if has_gpu() and not asks_for_fastnet else "fast"


def _resolved(chosen: Settings, preset: Preset, flags: Settings) -> Config:
    settings = settings_of(build_config(preset_settings(preset, chosen) | chosen | {"preset": preset}))
    settings["noise.kind"] = _noise_kind(settings, flags)
    if settings["data.seed"] is None:
        settings["data.seed"] = settings["seed"]
    for name in _PATHS:
        if settings[name] is not None:
            settings[name] = str(Path(settings[name]).expanduser().absolute())
    if Path(settings["model.name"]).is_dir() and build_config(settings).model.from_hub:
        settings["model.name"] = str(Path(settings["model.name"]).absolute())
    config = build_config(settings)
    _check_combination(config)
    return config


def make_plan(config: Config, images: int, classes: int, unlabelled: int = 0) -> Plan:
    """`images` counts the labelled ones."""
    from cores_star.engine.embedding import fastest_embedding
    from cores_star.engine.runtime import choose_precision, process_count, why_not_captured

    embedding = fastest_embedding(images) if config.model.frozen else "fp32"
    machine = {"mixed_precision": choose_precision(config), "model.embedding": embedding}
    config = replace(config, capture=config.capture and not why_not_captured(config))
    return scaled_to_data(config, images, unlabelled, classes, machine, process_count())


def check_unchanged(config: Config, saved_config: Path) -> None:
    saved, now = read_config(saved_config)[0].values, settings_of(config)
    changes = [
        f"--{name} was {value}, now {now[name]}"
        for name, value in saved.items()
        if name not in _FREE_ON_RESUME and now[name] != value
    ]
    if changes:
        raise CoresStarError(
            f"Cannot resume {saved_config.parent} with other settings: {listed(changes, separator='; ')}. "
            "Leave those flags out, or start a new run with another --out."
        )


def _with_launcher_choices(flags: Settings) -> Settings:
    """`accelerate launch` passes its flags on through the environment, its defaults included."""
    launcher: Settings = {}
    if (precision := os.environ.get("ACCELERATE_MIXED_PRECISION", "no")) != "no":
        launcher["mixed_precision"] = precision
    if (steps := os.environ.get("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "")).isdigit() and int(steps) > 1:
        launcher["accumulation"] = int(steps)
    return launcher | flags


def _split_settings(path: Path) -> StoredSettings:
    from cores_star.store.split import is_authors_split, load_split  # NumPy would slow down --help

    if is_authors_split(path):
        return _NOTHING_STORED
    split = load_split(path)
    going_on = {"method": "star"} if split.settings.get("method") == "cores" else {}
    return StoredSettings(split.settings | going_on, split.requested)


def _check_same_data_set(recipe: Settings, inherited: Settings, source: object) -> None:
    wanted = recipe.get("data.name", Config().data.name)
    found = inherited.get("data.name", wanted)
    if found != wanted:
        remedy = "cores_star.train" if found == "arrays" else f"the {found}_star recipe"
        raise CoresStarError(f"{source} was made from other data: {found}, not {wanted}. Use it with {remedy}.")


def _noise_kind(settings: Settings, flags: Settings) -> str:
    if settings["data.labels"]:
        if flags.get("noise.kind", "none") != "none":
            raise CoresStarError("--data.labels turns synthetic noise off. Drop it or --noise.kind.")
        return "none"
    if settings["noise.kind"] == "none" and flags.get("noise.rate") and "noise.kind" not in flags:
        raise CoresStarError("--noise.rate has no effect without noise. Add --noise.kind, such as symmetric.")
    return settings["noise.kind"]


def _check_combination(config: Config) -> None:
    data = config.data
    method = look_up(METHODS, config.method, "--method")
    look_up(RULES, config.sieve.rule, "--sieve.rule")
    if config.split and method.stages < 2:
        raise CoresStarError(f"--split runs stage two, which --method {config.method} lacks. Use star or clean-only.")
    if config.split and Path(config.split).suffix.lower() == ".npy" and not data.labels:
        raise CoresStarError(
            "The authors' split holds positions only. Add their *train_noisy_labels.npy as --data.labels."
        )
    if data.name == "images" and not data.root:
        raise CoresStarError("Say where the images are: --data.root with a folder of class folders, or a table.")
    if data.name != "images" and (data.test or data.holdout):
        raise CoresStarError(f"--data.test and --data.holdout are for images_star, not for {data.name}. Drop them.")
    if data.test_images and not data.test:
        raise CoresStarError("--data.test_images is the folder of --data.test's images. Add that table, or drop it.")
    if data.test and data.holdout:
        raise CoresStarError("--data.holdout stands in for a missing test set. Drop it or --data.test.")
