"""Flags that can have no effect on a run. Accepting one would record a setting that never acted."""

from collections.abc import Iterable, Iterator

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.methods.registry import METHODS, RULES
from cores_star.settings.choices import MODEL_KINDS, SOURCE_KINDS, Entry
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings

# One launch line often serves several methods, and these decide how long the others train.
_SIZES = ("epochs", "batch_size")
# Only warned of too: launch lines were written when every stage two used a strong view.
_STRONG_VIEW = ("augment.policy", "augment.cutout")


def _choices(config: Config) -> Iterator[tuple[str, Entry, Iterable[Entry]]]:
    """Each choice that the run has made: its name for the user, what was chosen, and what could have been."""
    yield f"--method {config.method}", METHODS[config.method], METHODS.values()
    yield f"--sieve.rule {config.sieve.rule}", RULES[config.sieve.rule], RULES.values()
    model = MODEL_KINDS[config.model.kind]
    yield model.summary, model, MODEL_KINDS.values()
    source = SOURCE_KINDS["files" if config.data.name == "images" else "arrays"]
    yield config.data.name, source, SOURCE_KINDS.values()


def _relabels_weak_views(config: Config) -> bool:
    """A split may suggest no classes, and so call for other targets."""
    stage_two = config.consistency
    relabels = (config.method, config.sieve.rule, stage_two.targets) == ("star", "adaptive", "verdict")
    return relabels and not (stage_two.strong_clean or config.split)


def _why_unused(config: Config, flag: str) -> str | None:
    if config.split and flag.startswith("sieve.") and flag != "sieve.rule":
        return "--split skips stage one"
    if flag in _STRONG_VIEW and _relabels_weak_views(config):
        return "stage two relabels on weak views. For strong ones, add --consistency.targets weak-view"
    for name, chosen, rivals in _choices(config):
        if not chosen.may_read(flag) and any(rival.declares(flag) for rival in rivals):
            return f"{name} does not use it"
    return None


def unused_flags(config: Config, flags: Settings, otherwise: Settings) -> dict[str, str]:
    """With the reason for each. A flag that repeats what would hold `otherwise` is harmless."""
    changed = [flag for flag, value in flags.items() if value != otherwise.get(flag)]
    return {flag: reason for flag in changed if (reason := _why_unused(config, flag))}


def refuse_unused(unused: dict[str, str], recorded: Settings, *, strict: bool) -> None:
    """`recorded` are the settings of a stage one that has run. They are refused even when not `strict`."""
    for name, reason in unused.items():
        if name in recorded or (strict and not name.endswith(_SIZES + _STRONG_VIEW)):
            raise CoresStarError(f"--{name} can have no effect: {reason}. Drop it.")
        warn(f"--{name} has no effect: {reason}.")
