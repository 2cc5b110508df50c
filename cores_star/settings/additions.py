"""What this project adds to the paper's method, and the sentence that says which additions a run has."""

from dataclasses import dataclass
from typing import Any

from cores_star.settings.config import Config
from cores_star.settings.flat import Settings, settings_of


@dataclass(frozen=True)
class Addition:
    name: str
    flag: str
    off: Any
    """The flag's value in the paper's method."""


ADDITIONS = (
    Addition("a threshold for each class", "sieve.class_thresholds", False),
    Addition("strong views in stage one", "sieve.strong_views", False),
    Addition("the adaptive rule's split", "sieve.rule", "paper"),
    Addition("a warm start", "consistency.warm_start", False),
    Addition("re-scoring", "consistency.reviews", 0),
    Addition("an averaged teacher", "consistency.optimiser.average", 0.0),
    Addition("aligned targets", "consistency.aligned", False),
    Addition("sharpened targets", "consistency.temperature", 1.0),
    Addition("the given label as evidence", "consistency.label_weight", 0.0),
)
ALL_OFF: Settings = {addition.flag: addition.off for addition in ADDITIONS}
_STAGES_RUN = {"star": ("sieve", "consistency"), "clean-only": ("sieve", "consistency"), "cores": ("sieve",)}
_NOT_IN_FINE_TUNING = ("consistency.warm_start", "consistency.aligned", "consistency.label_weight")


def method_in_words(config: Config) -> str:
    """For a run's first line, its config.json and its report."""
    if config.method not in _STAGES_RUN:
        return f"method {config.method}"
    describe = _on_a_backbone if config.model.frozen else _from_scratch
    return f"method {config.method}: {describe(config)}"


def _from_scratch(config: Config) -> str:
    stages = _STAGES_RUN[config.method]
    name = "CORES²*" if "consistency" in stages else "CORES²"
    left_out = ["the confidence regulariser"] * (config.sieve.beta == 0 or config.sieve.regulariser != "confidence")
    left_out += ["the consistency loss"] * _lacks_consistency(config)
    added = _added(config, stages)
    if not (added or left_out):
        return f"{name} as published"
    return name + f" without {' or '.join(left_out)}," * bool(left_out) + f" with {_joined(added) or 'no addition'}"


def _on_a_backbone(config: Config) -> str:
    text = f"the {config.sieve.rule} rule's split of frozen features, and a solved head"
    if config.method == "cores" or not config.model.fine_tune:
        return text
    added = _added(config, ("consistency",), _NOT_IN_FINE_TUNING)
    if _lacks_consistency(config):
        return f"{text}; then fine-tuning on the clean part alone" + f", with {_joined(added)}" * bool(added)
    return f"{text}; then fine-tuning by stage two of CORES²*, with {_joined([*added, 'soft labels in the targets'])}"


def _lacks_consistency(config: Config) -> bool:
    return config.method == "clean-only" or (config.method == "star" and config.consistency.weight == 0)


def _added(config: Config, stages: tuple[str, ...], unused: tuple[str, ...] = ()) -> list[str]:
    settings = settings_of(config)
    if not config.consistency.reviews:  # the alignment is measured by re-scoring
        unused = (*unused, "consistency.aligned")
    if _lacks_consistency(config):
        unused = (*unused, "consistency.temperature", "consistency.label_weight")
    return [
        addition.name
        for addition in ADDITIONS
        if addition.flag.startswith(stages) and addition.flag not in unused and settings[addition.flag] != addition.off
    ]


def _joined(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
