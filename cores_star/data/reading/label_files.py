"""Noisy labels by position, from .pt, .npy or .npz files such as CIFAR-N's."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.reading.pickles import read_early_torch_file
from cores_star.store.arrays import read_npy, read_npz

_TRUE_KEYS = ("clean_label", "clean_label_train")
_REMEDY = "--data.labels takes a .pt, .npy or .npz file with one class number per training image."
_rebuild_array: Any = np.zeros(0).__reduce__()[0]
_NUMPY_ARRAYS: list[Any] = [
    np.ndarray,
    np.dtype,
    _rebuild_array,
    (_rebuild_array, "numpy.core.multiarray._reconstruct"),  # its name before NumPy 2
    *{type(np.dtype(code)) for code in np.typecodes["AllInteger"] + "fd"},
]


def read_labels(source: str, count: int, classes: int, true_labels: np.ndarray | None) -> np.ndarray:
    """Read `FILE[:KEY]`. True labels in the file must equal the data set's, which proves that the order does."""
    path, key = _path_and_key(source)
    with reading(path, "label file", _REMEDY):
        content = _load(path)
        if not isinstance(content, Mapping):
            if key:
                raise CoresStarError(f"{path} holds a single array. Drop ':{key}'.")
            return _checked(path, content, count, classes)
        labels = _checked(path, content[_chosen_key(path, content, key)], count, classes)
        for name in _TRUE_KEYS:
            if true_labels is not None and name in content and not np.array_equal(content[name], true_labels):
                raise CoresStarError(
                    f"{path} belongs to other data: its {name} differs from this data set's true labels. "
                    "Use the file that was made for this data set."
                )
        return labels


def _path_and_key(source: str) -> tuple[Path, str | None]:
    file, _, key = source.rpartition(":")
    if Path(file).suffix and not Path(source).exists():
        return Path(file), key
    return Path(source), None


def _load(path: Path) -> Any:
    match path.suffix.lower():
        case ".npy":
            return read_npy(path)
        case ".npz":
            return read_npz(path)
        case ".pt" | ".pth":
            try:
                return _read_torch_file(path)
            except OSError:
                raise
            except Exception as error:
                # torch's own message advises loading the file unsafely.
                raise ValueError("it is cut short, or holds more than plain arrays") from error
    raise ValueError(f"unknown extension {path.suffix!r}")


def _read_torch_file(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            return read_early_torch_file(file)
    with torch.serialization.safe_globals(_NUMPY_ARRAYS):
        return torch.load(path, map_location="cpu", weights_only=True)


def _chosen_key(path: Path, content: Mapping[str, Any], key: str | None) -> str:
    if key is not None and key in content:
        return key
    candidates = [name for name in content if name not in _TRUE_KEYS and "coarse" not in name]
    if key is None and len(candidates) == 1:
        return candidates[0]
    problem = f"has no key {key!r}" if key else "does not hold exactly one set of noisy labels"
    raise CoresStarError(f"{path} {problem}. Write --data.labels FILE:KEY with one of: {listed(list(content), 12)}.")


def _checked(path: Path, values: Any, count: int, classes: int) -> np.ndarray:
    labels = np.asarray(values).squeeze()
    if labels.ndim != 1 or labels.dtype.kind not in "iuf" or not (labels == labels.round()).all():
        raise ValueError("it is not a list of whole numbers")
    if len(labels) != count:
        raise CoresStarError(f"{path} has {len(labels):,} labels, but the data has {count:,} images. {_REMEDY}")
    if labels.min() < 0 or labels.max() >= classes:
        raise CoresStarError(
            f"{path} has labels from {labels.min()} to {labels.max()}, but this data's classes are numbered "
            f"0 to {classes - 1}. Renumber them, or use the file that was made for this data set."
        )
    return labels.astype(np.int64)
