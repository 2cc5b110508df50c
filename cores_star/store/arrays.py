"""Reading NumPy files without pickles, and without unpacking more than a stated size."""

import zipfile
from pathlib import Path

import numpy as np

MOST_BYTES = 2 * 2**30


def read_npy(path: Path) -> np.ndarray:
    _check_size(path.stat().st_size)
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def read_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()))
        arrays = {}
        for name in archive.namelist():
            with archive.open(name) as member:
                arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member, allow_pickle=False)
        return arrays


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"it holds more than the limit of {MOST_BYTES // 2**30} GiB")
