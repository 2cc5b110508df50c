"""Safetensors files with a kind, a format version, a JSON header and a checksum. Loading one runs no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from cores_star.common.errors import check_format_version, reading
from cores_star.common.files import write_bytes

FORMAT_VERSIONS = {"model": 4, "checkpoint": 4, "stage-one weights": 1, "features": 1, "rule": 1}


class TensorFile(NamedTuple):
    tensors: dict[str, Tensor]
    header: dict[str, Any]
    version: int


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    checksum = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        checksum.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return checksum.hexdigest()


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(header)
    metadata = {"kind": kind, "format_version": str(FORMAT_VERSIONS[kind]), "header": text}
    write_bytes(path, _in_order(save(copies, metadata | {"sha256": digest(copies, text)})))


def _in_order(content: bytes) -> bytes:
    """The library writes the metadata in a random order, so that equal runs would give unequal files."""
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:end]), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return content[:8] + header.encode().ljust(end - 8) + content[end:]


def read_tensors(path: Path, kind: str, remedy: str) -> TensorFile:
    with reading(path, f"{kind} file", remedy), safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        if metadata.get("kind") != kind:
            raise ValueError("cores-star did not write it as one")
        version = int(metadata["format_version"])
        check_format_version(path, version, FORMAT_VERSIONS[kind])
        names = file.keys()
        tensors = {name: file.get_tensor(name).clone() for name in names}
        if digest(tensors, metadata["header"]) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        return TensorFile(tensors, json.loads(metadata["header"]), version)


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def section(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}
