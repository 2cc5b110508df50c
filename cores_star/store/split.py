"""The sieve's verdict on every training image, and its file `split.npz`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cores_star.common.errors import CoresStarError, check_format_version, reading
from cores_star.common.files import atomic_write
from cores_star.store.arrays import read_npy, read_npz
from cores_star.store.config_file import checked_settings

FORMAT_VERSION = 2
_DETAILS = {"alternatives": "i", "chances": "f", "evidence": "f"}
_REMEDY = "Pass the split.npz of a run, or the authors' *_noise_pred.npy."


@dataclass(frozen=True, kw_only=True)
class Split:
    """One entry per training image. An unlabelled image has label -1 and is not clean."""

    ids: np.ndarray
    labels: np.ndarray
    clean: np.ndarray
    scores: np.ndarray
    """Higher is more suspect."""
    class_names: list[str]
    fingerprint: str
    settings: dict[str, Any]
    """Those of the run that made it, by flag name."""
    details: dict[str, np.ndarray] = field(default_factory=dict)
    """The adaptive rule's `alternatives`, their `chances` and its `evidence`. Version 1 has none."""


def save_split(path: Path, split: Split) -> None:
    with atomic_write(path) as file:
        np.savez_compressed(
            file,
            format_version=FORMAT_VERSION,
            ids=split.ids,
            labels=split.labels,
            clean=split.clean,
            scores=split.scores,
            class_names=np.array(split.class_names),
            fingerprint=split.fingerprint,
            settings=json.dumps(split.settings),
            **split.details,  # type: ignore[arg-type]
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
        check_format_version(path, stored["format_version"].item(), FORMAT_VERSION)
        count = len(stored["ids"])
        for name, kinds in (("ids", "iU"), ("labels", "i"), ("clean", "b"), ("scores", "f")):
            if stored[name].shape != (count,) or stored[name].dtype.kind not in kinds:
                raise ValueError(f"{name} has the wrong length or type")
        details = {name: stored[name] for name in _DETAILS if name in stored}
        for name, values in details.items():
            if (values.dtype.kind, values.shape) != (_DETAILS[name], () if name == "evidence" else (count,)):
                raise ValueError(f"{name} has the wrong length or type")
        return Split(
            details=details,
            ids=stored["ids"],
            labels=stored["labels"],
            clean=stored["clean"],
            scores=stored["scores"],
            class_names=[str(name) for name in stored["class_names"]],
            fingerprint=str(stored["fingerprint"]),
            settings=checked_settings(path, json.loads(str(stored["settings"])), stored["format_version"].item()),
        )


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
