"""Flags that can have no effect on a run. Accepting one would record a setting that never acted."""

from collections.abc import Iterable, Iterator

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.methods.registry import METHODS
from cores_star.settings.choices import MODEL_KINDS, SOURCE_KINDS, Entry
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings

# One launch line often serves several methods, and these decide how long the others train.
_SIZES = ("epochs", "batch_size")


def _choices(config: Config) -> Iterator[tuple[str, Entry, Iterable[Entry]]]:
    """Each choice that the run has made: its name for the user, what was chosen, and what could have been."""
    yield f"--method {config.method}", METHODS[config.method], METHODS.values()
    model = MODEL_KINDS[config.model.kind]
    yield model.summary, model, MODEL_KINDS.values()
    source = SOURCE_KINDS["files" if config.data.name == "images" else "arrays"]
    yield config.data.name, source, SOURCE_KINDS.values()


def _why_unused(config: Config, flag: str) -> str | None:
    of_stage_one = flag.startswith("sieve.") and flag != "sieve.rule"
    if config.split and of_stage_one:
        return "--split skips stage one"
    if config.model.frozen and METHODS[config.method].stages:
        if of_stage_one and config.sieve.rule == "adaptive":
            return "a frozen backbone's labels are judged without training"
        if flag.startswith("consistency.") and not config.model.fine_tune:
            return "a frozen backbone's head is solved, and stage two runs only with --model.fine_tune True"
    for name, chosen, rivals in _choices(config):
        if not chosen.may_read(flag) and any(rival.declares(flag) for rival in rivals):
            return f"{name} does not use it"
    return None


def unused_flags(config: Config, flags: Settings, otherwise: Settings) -> dict[str, str]:
    """With the reason for each. A flag that repeats what would hold `otherwise` is harmless."""
    changed = [flag for flag, value in flags.items() if value != otherwise.get(flag)]
    return {flag: reason for flag in changed if (reason := _why_unused(config, flag))}


def refuse_unused(unused: dict[str, str], recorded: Settings) -> None:
    """Sizes are only warned of, unless they are among the `recorded` settings of a stage one that has run."""
    for name, reason in unused.items():
        if name in recorded or not name.endswith(_SIZES):
            raise CoresStarError(f"--{name} can have no effect: {reason}. Drop it.")
        warn(f"--{name} has no effect: {reason}.")
