"""The methods and rules, by name, with the settings that each reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cores_star.common.errors import CoresStarError
from cores_star.settings.choices import Entry

if TYPE_CHECKING:
    from cores_star.methods.base import Session
    from cores_star.methods.two_stages import Result


@dataclass(frozen=True)
class Method(Entry):
    """Its target is a `fit(session) -> LabelPosterior`."""

    stages: int = 0
    """How many of the two CORES² stages it runs."""


_BASELINE = ("consistency.epochs",)  # it is given the compute of both stages
_REGULARISER = tuple(f"sieve.{name}" for name in ("beta", "regulariser", "prior_power", "ramp_start", "ramp_end"))
_STAGE_ONE = (*_REGULARISER, "sieve.start", "sieve.split_at", "sieve.class_thresholds")
_STAGE_TWO = tuple(
    f"consistency.{name}"
    for name in ("epochs", "batch_size", "warm_start", "strong_clean", "reviews", "tolerance", "aligned", "optimiser")
)
_BOTH_STAGES = (*_STAGE_ONE, *_STAGE_TWO, "model.fine_tune", "model.thawed_blocks")
_CONSISTENCY_LOSS = ("consistency.weight", "consistency.temperature", "consistency.label_weight")
_HOME = "cores_star.methods"

METHODS = {
    "ce": Method("cross-entropy", f"{_HOME}.baselines:ce", _BASELINE),
    "ce-adjusted": Method("ce, predicting without the label frequencies", f"{_HOME}.baselines:ce_adjusted", _BASELINE),
    "gce": Method("generalised cross-entropy", f"{_HOME}.gce:fit", _BASELINE),
    "co-teaching": Method(
        "two networks pick each other's samples", f"{_HOME}.co_teaching:fit", (*_BASELINE, "assumed_noise")
    ),
    "elr": Method("early-learning regularisation", f"{_HOME}.elr:fit", _BASELINE),
    "dividemix": Method("two networks divide the data for MixMatch", f"{_HOME}.dividemix:fit", _BASELINE),
    "cores": Method("stage one alone", f"{_HOME}.two_stages:cores", _STAGE_ONE, stages=1),
    "clean-only": Method("both stages, without consistency", f"{_HOME}.two_stages:clean_only", _BOTH_STAGES, stages=2),
    "star": Method("both stages", f"{_HOME}.two_stages:star", (*_BOTH_STAGES, *_CONSISTENCY_LOSS), stages=2),
}
RULES = {
    "paper": Entry("keep a label whose loss is below the mean over classes", f"{_HOME}.cores.rule:PAPER"),
    "adaptive": Entry("keep a label that is probably right", f"{_HOME}.adaptive_rule:ADAPTIVE"),
}


def register_method(name: str, fit: "Callable[[Session], Result]", summary: str = "your own") -> None:
    """Make `fit` available as `--method name`, to `train` and to `compare`. See docs/extending.md."""
    if name in METHODS and isinstance(METHODS[name].target, str):
        raise CoresStarError(f"{name} is a built-in method. Give yours another name.")
    METHODS[name] = Method(summary, fit, reads=None)
