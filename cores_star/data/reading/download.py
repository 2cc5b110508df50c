"""Fetching and unpacking a data set once, whatever the number of processes and wherever one is killed."""

import hashlib
import math
import tarfile
import tempfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from cores_star.common.console import progress, say
from cores_star.common.errors import CoresStarError, brief
from cores_star.common.files import atomic_write

TIMEOUT_SECONDS = 30
_BLOCK = 2**20


@dataclass(frozen=True)
class Archive:
    url: str
    md5: str
    folder: str
    """The one folder that it unpacks to."""


def fetch(archive: Archive, root: Path) -> Path:
    """The unpacked folder under `root`, from the archive beside it or from the network if need be."""
    folder = root / archive.folder
    if folder.is_dir():
        return folder
    packed = root / archive.url.rpartition("/")[2]
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f".{archive.folder}.lock"):
        if not folder.is_dir():
            if not packed.exists():
                _download(archive, packed)
            _unpack(archive, packed, folder)
    return folder


def _download(archive: Archive, packed: Path) -> None:
    say(f"Downloading {archive.url}")
    with atomic_write(packed) as file:
        checksum = hashlib.md5(usedforsecurity=False)
        try:
            with urllib.request.urlopen(archive.url, timeout=TIMEOUT_SECONDS) as response:
                size = math.ceil(int(response.headers.get("Content-Length") or _BLOCK) / _BLOCK)
                for block in progress(iter(lambda: response.read(_BLOCK), b""), packed.name, size, "MiB"):
                    checksum.update(block)
                    file.write(block)
            if checksum.hexdigest() != archive.md5:
                raise OSError("the checksum does not match")
        except (OSError, HTTPException) as error:
            raise CoresStarError(
                f"Cannot download {archive.url} ({brief(error)}). Fetch it another way and put it at {packed}, or "
                f"point --data.root at the folder that holds {archive.folder}. "
                "The quick start needs no download: accelerate launch recipes/digits_star.py"
            ) from error


def _unpack(archive: Archive, packed: Path, folder: Path) -> None:
    with packed.open("rb") as file:
        if hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() != archive.md5:
            raise CoresStarError(f"{packed} is damaged: its checksum does not match. Delete it to download it again.")
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, tarfile.open(packed) as tar:
        tar.extractall(scratch, filter="data")
        (Path(scratch) / archive.folder).rename(folder)
