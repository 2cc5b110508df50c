"""Train image classifiers on wrongly labelled data, and find the wrong labels. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cores_star.common.errors import CoresStarError as CoresStarError
from cores_star.methods.registry import register_method as register_method

if TYPE_CHECKING:
    from cores_star.methods.adaptive_rule import wrong_label_probability as wrong_label_probability
    from cores_star.methods.baselines import Supervised as Supervised
    from cores_star.methods.cores.losses import consistency_loss as consistency_loss, cores_loss as cores_loss
    from cores_star.methods.cores.sieve import (
        label_prior as label_prior,
        sieve_keep as sieve_keep,
        sieve_scores as sieve_scores,
    )
    from cores_star.models.classifier import load_model as load_model
    from cores_star.run.api import Run as Run, audit as audit, train as train
    from cores_star.run.label_issues import find_label_issues as find_label_issues
    from cores_star.store.split import load_split as load_split

# Imported on first use, so that the command line can answer without torch.
_NAMES = {
    "methods.adaptive_rule": ["wrong_label_probability"],
    "methods.baselines": ["Supervised"],
    "methods.cores.losses": ["consistency_loss", "cores_loss"],
    "methods.cores.sieve": ["label_prior", "sieve_keep", "sieve_scores"],
    "models.classifier": ["load_model"],
    "run.api": ["Run", "audit", "train"],
    "run.label_issues": ["find_label_issues"],
    "store.split": ["load_split"],
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names}
__all__ = ["CoresStarError", "register_method", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cores_star' has no attribute {name!r}")
    return getattr(import_module(f"cores_star.{_HOMES[name]}"), name)
