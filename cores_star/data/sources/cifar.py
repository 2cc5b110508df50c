"""CIFAR-10 and CIFAR-100 from the official Python files, read without running pickled code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cores_star.common.errors import reading
from cores_star.data.dataset import HeldOut, TrainingData
from cores_star.data.reading.download import Archive, fetch
from cores_star.data.reading.pickles import DataUnpickler, numpy_array


@dataclass(frozen=True)
class _Layout:
    archive: Archive
    training_files: tuple[str, ...]
    test_file: str
    meta_file: str
    labels_key: str
    names_key: str
    classes: int


_SITE = "https://www.cs.toronto.edu/~kriz"
LAYOUTS = {
    "cifar10": _Layout(
        Archive(f"{_SITE}/cifar-10-python.tar.gz", "c58f30108f718f92721af3b95e74349a", "cifar-10-batches-py"),
        tuple(f"data_batch_{number}" for number in range(1, 6)),
        "test_batch",
        "batches.meta",
        "labels",
        "label_names",
        10,
    ),
    "cifar100": _Layout(
        Archive(f"{_SITE}/cifar-100-python.tar.gz", "eb9058c3a382ffc7106e4002c42a8d85", "cifar-100-python"),
        ("train",),
        "test",
        "meta",
        "fine_labels",
        "fine_label_names",
        100,
    ),
}


def load_cifar(name: str, root: Path) -> TrainingData:
    layout = LAYOUTS[name]
    folder = root if root.name == layout.archive.folder and root.is_dir() else fetch(layout.archive, root)
    remedy = f"Delete {folder} to have it unpacked or downloaded again."
    with reading(folder / layout.meta_file, "CIFAR file", remedy):
        class_names = [_text(name) for name in _unpickle(folder / layout.meta_file)[layout.names_key]]
        if len(class_names) != layout.classes:
            raise ValueError(f"it names {len(class_names)} classes, not {layout.classes}")
    batches = [_read_batch(folder / file, layout, remedy) for file in layout.training_files]
    images, labels = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    test_images, test_labels = _read_batch(folder / layout.test_file, layout, remedy)
    return TrainingData(
        images=images,
        labels=labels,
        true_labels=labels,
        ids=np.arange(len(labels)),
        class_names=class_names,
        source_size=len(labels),
        held_out=HeldOut(images=test_images.copy(), labels=test_labels),
    )


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _unpickle(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {_text(key): value for key, value in DataUnpickler(file, encoding="bytes").load().items()}


def _read_batch(path: Path, layout: _Layout, remedy: str) -> tuple[np.ndarray, np.ndarray]:
    with reading(path, "CIFAR file", remedy):
        batch = _unpickle(path)
        labels = np.array(batch[layout.labels_key], dtype=np.int64)
        rows = numpy_array(batch["data"])
        if rows.shape != (len(labels), 3072) or rows.dtype != np.uint8:
            raise ValueError(f"expected {len(labels)} rows of 3072 bytes")
        if not 0 <= labels.min() <= labels.max() < layout.classes:
            raise ValueError("its labels are out of range")
        return rows.reshape(-1, 3, 32, 32), labels
