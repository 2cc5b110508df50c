"""Flags that can have no effect on a run. Accepting one would record a setting that never acted."""

from collections.abc import Iterator

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.methods.registry import METHODS
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings

# One launch line often serves several methods, and these decide how long the others train.
_SIZES = ("epochs", "batch_size")
_FILES_ONLY = ("images", "image_size", "fit", "path_column", "label_column", "part_column", "sheet", "encoding",
    "class_names", "class_level", "unknown", "include", "exclude", "pixel_range")  # fmt: skip
_SIEVING = ("beta", "regulariser", "prior_power", "ramp_start", "ramp_end", "start", "split_at")


def _idle(config: Config) -> Iterator[tuple[tuple[str, ...], str]]:
    """Flags, or their beginnings, and the reason."""
    method, model = METHODS[config.method], config.model
    built_in, chosen = isinstance(method.target, str), f"--method {config.method}"  # a user's own may read anything
    if config.split:
        yield ("sieve.",), "--split skips stage one"
    if built_in and method.stages == 0:
        yield tuple(f"sieve.{name}" for name in _SIEVING), f"{chosen} has no sieve"
    if built_in and method.stages < 2:
        yield ("consistency.", "model.fine_tune"), f"{chosen} has no stage two"
    if config.method == "clean-only":
        yield ("consistency.weight",), f"{chosen} has no consistency loss"
    if built_in and config.method != "co-teaching":
        yield ("assumed_noise",), "only --method co-teaching is told a noise rate"
    if model.frozen or config.sieve.rule == "paper":
        yield ("consistency.reviews",), "only the adaptive rule reviews labels, and not on frozen features"
    if model.name != "fastnet":
        yield ("model.width",), "only fastnet has a width"
    if not model.from_hub:
        yield ("model.input_size",), "it is for hub backbones; others see --data.image_size"
    if not model.frozen:
        yield ("augment.cached_views", "augment.cached_images"), "only a frozen backbone's views are cached"
    if config.data.name != "images":
        yield tuple(f"data.{name}" for name in _FILES_ONLY), f"it is for image files, not for {config.data.name}"


def idle_flags(config: Config, flags: Settings, otherwise: Settings) -> dict[str, str]:
    """With the reason for each. A flag that repeats what would hold `otherwise` is harmless."""
    return {
        name: reason
        for beginnings, reason in _idle(config)
        for name, value in flags.items()
        if any(name == start or (start.endswith(".") and name.startswith(start)) for start in beginnings)
        and name != "sieve.rule"
        and value != otherwise.get(name)
        and not (name == "consistency.epochs" and METHODS[config.method].stages == 0)
    }


def refuse_idle(idle: dict[str, str], recorded: Settings, *, strict: bool) -> None:
    """`recorded` are the settings of a stage one that has run. They are refused even when not `strict`."""
    for name, reason in idle.items():
        if name in recorded or (strict and not name.endswith(_SIZES)):
            raise CoresStarError(f"--{name} can have no effect: {reason}. Drop it.")
        warn(f"--{name} has no effect: {reason}.")
