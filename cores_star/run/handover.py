"""What stage one hands to stage two through files: the split and, for a warm start, its weights."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.data.dataset import UNLABELLED, TrainingData
from cores_star.methods.base import Verdict
from cores_star.settings.config import Config
from cores_star.settings.flat import settings_of
from cores_star.store.run_folder import RunFolder, stage_one_weights
from cores_star.store.split import Split, is_authors_split, load_split, read_authors_split, save_split, split_file
from cores_star.store.tensor_files import read_tensors, write_tensors


def make_split(config: Config, data: TrainingData, verdict: Verdict) -> Split:
    return Split(
        ids=data.ids,
        labels=data.labels,
        clean=verdict.clean.numpy(),
        scores=verdict.scores.numpy(),
        class_names=data.class_names,
        fingerprint=data.fingerprint,
        settings=settings_of(config) | {"split": None},
        details={name: values.numpy() for name, values in verdict.details().items()},
    )


def verdict_of(split: Split) -> Verdict:
    details = {name: torch.tensor(values) for name, values in split.details.items()}
    return Verdict(
        torch.tensor(split.clean & (split.labels != UNLABELLED)), torch.tensor(split.scores).float(), **details
    )


def open_split(path: Path, config: Config, data: TrainingData) -> Split:
    """The split in `path`, if it was made from exactly this data."""
    if is_authors_split(path):
        if data.ids.dtype.kind != "i":
            raise CoresStarError(
                "The authors' split goes by CIFAR's positions. For own images, pass a run's split.npz."
            )
        corrupted = torch.from_numpy(np.isin(data.ids, read_authors_split(path, data.source_size)))
        return make_split(config, data, Verdict(~corrupted, corrupted.float()))
    split = load_split(path)
    if len(split.labels) != len(data):
        difference = f"it has {len(split.labels):,} images, not {len(data):,}"
    elif not np.array_equal(split.labels, data.labels):
        difference = "the labels differ"
    elif split.fingerprint != data.fingerprint:
        difference = "the images or class names differ"
    else:
        return split
    raise CoresStarError(
        f"{path} was made from other data: {difference}. Leave out the --data and --noise flags that changed, "
        "or run stage one again without --split."
    )


def prepare_split(
    config: Config, data: TrainingData, network: nn.Module, out: Path | None
) -> Callable[[RunFolder], None]:
    """Check `--split` now. The result copies it into the run's folder, which then resumes without the original."""
    if not config.split or (out is not None and RunFolder(out).split.exists()):
        return lambda folder: None
    source = split_file(config.split)
    split = open_split(source, config, data)
    check_keeps_something(split, source)
    weights = _find_weights(source, network) if config.consistency.warm_start else None

    def copy_split(folder: RunFolder) -> None:
        if weights is not None:
            save_weights(folder.split, weights)
        save_split(folder.split, replace(split, settings=settings_of(config) | {"split": None}))

    return copy_split


def check_keeps_something(split: Split, path: Path) -> None:
    if not split.clean.any():
        raise CoresStarError(
            f"The sieve kept nothing: {path} has no clean sample to train on. Run stage one again with a lower "
            "--sieve.beta or more --sieve.epochs."
        )


def save_weights(split_path: Path, weights: dict[str, Tensor]) -> None:
    write_tensors(stage_one_weights(split_path), "stage-one weights", weights, {})


def load_weights(split_path: Path) -> dict[str, Tensor]:
    remedy = "Delete it to start stage two from fresh weights."
    return read_tensors(stage_one_weights(split_path), "stage-one weights", remedy)[0]


def _find_weights(split_path: Path, network: nn.Module) -> dict[str, Tensor] | None:
    """Stage one's weights, if they lie beside the split and fit the network. Says so if they do not."""
    path = stage_one_weights(split_path)
    problem = f"are not beside the split ({path} is absent)"
    if path.exists() and not is_authors_split(split_path):
        weights = load_weights(split_path)
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if shapes == {name: tensor.shape for name, tensor in weights.items()}:
            return weights
        problem = f"in {path} are those of another model"
    warn(f"Stage one's weights {problem}, so stage two starts from fresh weights.")
    return None
