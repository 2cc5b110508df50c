"""What stage one passes to stage two through files: the split and, for a warm start, its weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import TrainingData
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.settings.config import Config
from cores_star.settings.flat import settings_of
from cores_star.store.run_folder import RunFolder, stage_one_weights
from cores_star.store.split import Split, is_authors_split, load_split, read_authors_split, save_split, split_file
from cores_star.store.tensor_files import read_tensors, write_tensors


def has_split(session: Session) -> bool:
    """Whether the run was given one, or resumes after stage one."""
    return bool(session.plan.split) or session.trainer.resumes("consistency")


def write_split(session: Session, posterior: LabelPosterior) -> None:
    path = session.folder.split
    session.runtime.on_main(lambda: _save(path, posterior, session.plan, session.data))
    _check_keeps_something(posterior, path)
    say(f"Split: {int(posterior.clean.sum()):,} of {len(posterior.clean):,} images are clean. Saved to {path}")
    if len(lost := np.setdiff1d(posterior.labels[posterior.labelled], posterior.labels[posterior.clean])):
        warn(
            f"The sieve kept no image of {listed([repr(session.data.class_names[label]) for label in lost])}, so "
            "stage two has no label to learn them from. Add --sieve.class_thresholds, or lower --sieve.beta."
        )


def read_split(path: Path, data: TrainingData) -> LabelPosterior:
    """The posterior in `path`, if it was made from exactly this data."""
    posterior = _authors_split(path, data) if is_authors_split(path) else _own_split(path, data)
    _check_keeps_something(posterior, path)
    return posterior


def write_weights(session: Session) -> None:
    session.runtime.on_main(lambda: _save_weights(session.folder.split, session.network.state_dict()))


def warm_weights(session: Session) -> dict[str, Tensor] | None:
    """Those that stage two starts from, unless it starts afresh."""
    warm = session.plan.consistency.warm_start and stage_one_weights(session.folder.split).exists()
    return _load_weights(session.folder.split) if warm else None


def earlier_splits(config: Config, out: Path | None) -> list[Path]:
    """Where the split may lie that a run goes on from: its own folder's comes first."""
    return [*([RunFolder(out).split] if out else []), *([split_file(config.split)] if config.split else [])]


def prepare_split(
    config: Config, data: TrainingData, network: nn.Module, out: Path | None
) -> Callable[[RunFolder], None]:
    """Check `--split` now. The result copies it into the run's folder, which then resumes without the original."""
    if not config.split or (out is not None and RunFolder(out).split.exists()):
        return lambda folder: None
    source = split_file(config.split)
    posterior = read_split(source, data)
    is_warm = config.consistency.warm_start and not config.model.frozen  # a head is solved from the split alone
    weights = _find_weights(source, network) if is_warm else None

    def copy_split(folder: RunFolder) -> None:
        if weights is not None:
            _save_weights(folder.split, weights)
        _save(folder.split, posterior, config, data)

    return copy_split


def _save(path: Path, posterior: LabelPosterior, config: Config, data: TrainingData) -> None:
    settings = settings_of(config) | {"split": None}
    origin: dict[str, Any] = {
        "ids": data.ids,
        "class_names": data.class_names,
        "fingerprint": data.fingerprint,
        "settings": settings,
        "requested": config.requested - {"split"},
    }
    save_split(path, Split(**vars(posterior) | origin))


def _authors_split(path: Path, data: TrainingData) -> LabelPosterior:
    if data.ids.dtype.kind != "i":
        raise CoresStarError("The authors' split goes by CIFAR's positions. For own images, pass a run's split.npz.")
    corrupted = np.isin(data.ids, read_authors_split(path, data.source_size))
    return LabelPosterior.from_scores(data.labels, corrupted.astype(np.float32), 0.0)


def _own_split(path: Path, data: TrainingData) -> Split:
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


def _check_keeps_something(posterior: LabelPosterior, path: Path) -> None:
    if not posterior.clean.any():
        raise CoresStarError(
            f"The sieve kept nothing: {path} has no clean sample to train on. Run stage one again with a lower "
            "--sieve.beta or more --sieve.epochs."
        )


def _save_weights(split_path: Path, weights: dict[str, Tensor]) -> None:
    write_tensors(stage_one_weights(split_path), "stage-one weights", weights, {})


def _load_weights(split_path: Path) -> dict[str, Tensor]:
    remedy = "Delete it to start stage two from fresh weights."
    return read_tensors(stage_one_weights(split_path), "stage-one weights", remedy).tensors


def _find_weights(split_path: Path, network: nn.Module) -> dict[str, Tensor] | None:
    """Stage one's weights, if they lie beside the split and fit the network. Says so if they do not."""
    path = stage_one_weights(split_path)
    problem = f"are not beside the split ({path} is absent)"
    if path.exists() and not is_authors_split(split_path):
        weights = _load_weights(split_path)
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        if shapes == {name: tensor.shape for name, tensor in weights.items()}:
            return weights
        problem = f"in {path} are those of another model"
    warn(f"Stage one's weights {problem}, so stage two starts from fresh weights.")
    return None
