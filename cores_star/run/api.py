"""Training from Python."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from cores_star.common.errors import CoresStarError
from cores_star.data.sources.in_memory import from_memory
from cores_star.models.classifier import Classifier, load_model
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.choices import CUSTOM_MODEL
from cores_star.settings.flat import flatten


@dataclass(frozen=True)
class Run:
    folder: Path
    metrics: dict[str, Any]
    model: Classifier
    """The exported model, in eval mode."""


def train(
    images: Any,
    labels: Any = None,
    *,
    network: nn.Module | None = None,
    test: Any = None,
    class_names: Sequence[str] | None = None,
    groups: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Run:
    """Train on noisy labels, and write the same folder as a recipe does.

    Args:
        images: An array or tensor, uint8 or float in [0, 1], or a Dataset of (image, label) pairs.
        labels: Numbers or names. -1 and None mark unlabelled images.
        network: Your own, from float images in [0, 1] to one logit per class. It is trained in place.
        test: Held-out (images, labels), or a Dataset.
        class_names: In the order of the logits. Default: the sorted distinct labels.
        groups: Each image's patient, video or batch. A label is judged by the other groups' labels alone.
        settings: Recipe flags by name, such as `{"sieve.epochs": 10}`.
    """
    chosen = flatten(settings or {}) | {"data.name": "arrays"}
    if network is not None:
        chosen["model.name"] = CUSTOM_MODEL
    elif chosen.get("model.name") == CUSTOM_MODEL:
        raise CoresStarError("A custom model needs an instance as `network`.")
    out = None if out is None else Path(out)
    # A program often gives one dictionary of settings to several networks or methods.
    config = resolve_run({"data.name": "arrays"}, chosen, None, out, resume, unused="warn")
    given = from_memory(images, labels, test, class_names, groups)
    folder, metrics = run(config, out, resume, given=given, network=network)
    return Run(folder, metrics, load_model(folder, network))
