"""Pickled arrays, read without running any code that the file names."""

import pickle
from collections import OrderedDict
from typing import Any, BinaryIO

import numpy as np

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8", "Float": "<f4", "Double": "<f8"}


class Inert:
    """Stands in for an array, a dtype or a tensor while unpickling, and only records what it is given."""

    state: tuple[Any, ...]

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.state = state


class DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return Inert
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, encoding: text.encode("latin1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def numpy_array(pickled: Inert) -> np.ndarray:
    _, shape, dtype, column_major, content = pickled.state
    kind = np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1])  # from Python 2, both come as bytes
    return np.frombuffer(content, kind).reshape(shape, order="F" if column_major else "C")


class _TorchUnpickler(DataUnpickler):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.storage_types: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name.removesuffix("Storage") in _STORAGES:
            return _STORAGES[name.removesuffix("Storage")]
        known = {("torch._utils", "_rebuild_tensor_v2"): Inert, ("collections", "OrderedDict"): OrderedDict}
        return known.get((module, name)) or super().find_class(module, name)

    def persistent_load(self, storage: tuple[Any, ...]) -> str:
        _, kind, key, *_ = storage
        self.storage_types[key] = np.dtype(kind)
        return key


def read_early_torch_file(file: BinaryIO) -> Any:
    """An array, or a dictionary of them, as PyTorch saved it before 1.6. Today's PyTorch reads that only unsafely.

    Five pickles come first: a magic number, a version, the system, the content and the order of its tensors' storages.
    """
    if DataUnpickler(file).load() != _TORCH_MAGIC:
        raise ValueError("PyTorch did not write it")
    for _ in ("version", "system"):
        DataUnpickler(file).load()
    unpickler = _TorchUnpickler(file)
    content, storages = unpickler.load(), {}
    keys = DataUnpickler(file).load()
    rest, start = file.read(), 0
    for key in keys:
        count = int.from_bytes(rest[start : start + 8], "little")
        storages[key] = np.frombuffer(rest, unpickler.storage_types[key], count, start + 8)
        start += 8 + storages[key].nbytes

    def array(value: Any) -> Any:
        if not isinstance(value, Inert):
            return value
        if hasattr(value, "state"):
            return numpy_array(value)
        key, offset, shape, strides, *_ = value.arguments
        size = storages[key].itemsize  # NumPy checks that the view lies within the storage
        return np.ndarray(shape, storages[key].dtype, storages[key], offset * size, [step * size for step in strides])

    return {name: array(value) for name, value in content.items()} if isinstance(content, dict) else array(content)
