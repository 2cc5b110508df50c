"""The methods and rules, by name. Built-in ones are imported on first use, so that --help needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from cores_star.common.errors import CoresStarError

if TYPE_CHECKING:
    from cores_star.methods.base import Session, Verdict


@dataclass(frozen=True)
class Entry:
    summary: str
    target: Any
    """A method's `fit(session) -> Verdict` or a `Rule`, or its place as "module:name"."""
    stages: int = 0
    """How many of the two CORES² stages a method runs."""

    def load(self) -> Any:
        return resolve_name(self.target) if isinstance(self.target, str) else self.target


METHODS = {
    "ce": Entry("cross-entropy", "cores_star.methods.baselines:ce"),
    "ce-adjusted": Entry("ce, predicting without the label frequencies", "cores_star.methods.baselines:ce_adjusted"),
    "gce": Entry("generalised cross-entropy", "cores_star.methods.gce:fit"),
    "co-teaching": Entry("two networks pick each other's samples", "cores_star.methods.co_teaching:fit"),
    "elr": Entry("early-learning regularisation", "cores_star.methods.elr:fit"),
    "dividemix": Entry("two networks divide the data for MixMatch", "cores_star.methods.dividemix:fit"),
    "cores": Entry("stage one alone", "cores_star.methods.two_stages:cores", stages=1),
    "clean-only": Entry("both stages, without consistency", "cores_star.methods.two_stages:clean_only", stages=2),
    "star": Entry("both stages", "cores_star.methods.two_stages:star", stages=2),
}
RULES = {
    "paper": Entry("keep a label whose loss is below the mean over classes", "cores_star.methods.cores.rule:PAPER"),
    "adaptive": Entry("keep a label that is probably right", "cores_star.methods.adaptive.rule:ADAPTIVE"),
}


def register_method(name: str, fit: "Callable[[Session], Verdict]", summary: str = "your own") -> None:
    """Make `fit` available as `--method name`, to `train` and to `compare`. See docs/extending.md."""
    if name in METHODS and isinstance(METHODS[name].target, str):
        raise CoresStarError(f"{name} is a built-in method. Give yours another name.")
    METHODS[name] = Entry(summary, fit)
