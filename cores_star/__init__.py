"""Train image classifiers on wrongly labelled data, and find the wrong labels. See docs/api.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cores_star.errors import CoresStarError

if TYPE_CHECKING:
    from cores_star.api import Run, train
    from cores_star.losses import consistency_loss, cores_loss
    from cores_star.models.classifier import load_model
    from cores_star.sieve import label_prior, sieve_keep, sieve_scores
    from cores_star.split import load_split
    from cores_star.verdict import wrong_label_probability

__all__ = [
    "CoresStarError",
    "Run",
    "consistency_loss",
    "cores_loss",
    "label_prior",
    "load_model",
    "load_split",
    "sieve_keep",
    "sieve_scores",
    "train",
    "wrong_label_probability",
]

# Imported on first use, so that the command line can answer without torch.
_HOMES = {
    "Run": "api",
    "train": "api",
    "consistency_loss": "losses",
    "cores_loss": "losses",
    "load_model": "models.classifier",
    "wrong_label_probability": "verdict",
    "label_prior": "sieve",
    "sieve_keep": "sieve",
    "sieve_scores": "sieve",
    "load_split": "split",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cores_star' has no attribute {name!r}")
    return getattr(import_module(f"cores_star.{_HOMES[name]}"), name)
