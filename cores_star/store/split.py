"""The sieve's posterior on every training image, and its file `split.npz`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cores_star.common.errors import CoresStarError, check_format_version, reading
from cores_star.common.files import atomic_write
from cores_star.labels.posterior import LabelPosterior
from cores_star.store.arrays import read_npy, read_npz
from cores_star.store.config_file import checked_settings
from cores_star.store.migrations import posterior_from_version_2

FORMAT_VERSION = 4
# Each array's kinds of number, and its axes.
_REQUIRED = {"ids": ("iU", 1), "labels": ("i", 1), "clean": ("b", 1), "scores": ("f", 1)}
_OPTIONAL = {"alternatives": ("i", 2), "probabilities": ("f", 2), "folds": ("i", 1)}
_OF_THE_WHOLE = {"evidence": (), "ambiguity": (), "noise_rate_range": (2,)}
_REMEDY = "Pass the split.npz of a run, or the authors' *_noise_pred.npy."


@dataclass(frozen=True, kw_only=True)
class Split(LabelPosterior):
    """Stage one's posterior, with the data and the settings that it came from."""

    ids: np.ndarray
    class_names: list[str]
    fingerprint: str
    settings: dict[str, Any]
    """By flag name."""
    requested: frozenset[str] = frozenset()
    """The names of the settings that the user chose."""


def save_split(path: Path, split: Split) -> None:
    with atomic_write(path) as file:
        np.savez_compressed(
            file,
            format_version=FORMAT_VERSION,
            ids=split.ids,
            class_names=np.array(split.class_names),
            fingerprint=split.fingerprint,
            settings=json.dumps(split.settings),
            requested=np.array(sorted(split.requested), str),
            **split.arrays(),  # type: ignore[arg-type]
        )


def split_file(path: str | Path) -> Path:
    return Path(path) / "split.npz" if Path(path).is_dir() else Path(path)


def load_split(path: str | Path) -> Split:
    """Read a `split.npz`, or the one in a run folder."""
    path = split_file(path)
    with reading(path, "split file", _REMEDY):
        stored = read_npz(path)
        if "format_version" not in stored:
            raise ValueError("it has no format_version")
        version = stored["format_version"].item()
        check_format_version(path, version, FORMAT_VERSION)
        if version == 2:
            stored = posterior_from_version_2(stored)
        _check_arrays(stored)
        requested = stored["requested"].tolist() if "requested" in stored else None
        settings = checked_settings(path, json.loads(str(stored["settings"])), requested, version)
        return Split.from_arrays(
            stored,
            ids=stored["ids"],
            class_names=[str(name) for name in stored["class_names"]],
            fingerprint=str(stored["fingerprint"]),
            settings=settings.values,
            requested=settings.requested,
        )


def _check_arrays(stored: dict[str, np.ndarray]) -> None:
    present = _REQUIRED | {name: form for name, form in _OPTIONAL.items() if name in stored}
    for name, (kinds, axes) in present.items():
        values = stored[name]
        if values.dtype.kind not in kinds or values.ndim != axes or len(values) != len(stored["ids"]):
            raise ValueError(f"{name} has the wrong length or type")
    for name, shape in _OF_THE_WHOLE.items():
        if name in stored and (stored[name].dtype.kind != "f" or stored[name].shape != shape):
            raise ValueError(f"{name} has the wrong length or type")


def is_authors_split(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_authors_split(path: Path, source_size: int) -> np.ndarray:
    """The positions of the corrupted samples in a training set of `source_size`."""
    with reading(path, "split file", _REMEDY):
        positions = read_npy(path)
        if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
            raise ValueError("it is not a list of positions")
        if len(np.unique(positions)) != len(positions):
            raise ValueError("positions repeat, as in a label file")
    if positions.size and not 0 <= positions.min() <= positions.max() < source_size:
        raise CoresStarError(
            f"{path} was made from other data: its positions reach outside these {source_size:,} images. {_REMEDY}"
        )
    return positions.astype(np.int64)
