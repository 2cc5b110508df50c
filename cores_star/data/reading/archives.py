"""A zip file of images, unpacked once into the cache."""

import hashlib
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from cores_star.common.console import say
from cores_star.common.errors import reading
from cores_star.common.files import cache_folder, make_room
from cores_star.data.reading.formats import is_image
from cores_star.data.reading.spreadsheets import MOST_BYTES, TABLE_SUFFIXES

_SHARD_SUFFIXES = (".tar", ".parquet", ".arrow")
_SMALL = 2**16  # bytes; such files cost little, and may be notes on the images


def unpacked(archive: Path) -> Path:
    with reading(archive, "zip file", "Download or write it again."), zipfile.ZipFile(archive) as content:
        members = content.infolist()
        key = hashlib.sha256(repr([(part.filename, part.CRC, part.file_size) for part in members]).encode())
        folder = cache_folder("unpacked") / key.hexdigest()[:24]
        if not folder.exists():
            wanted = [part for part in members if _may_be_read(content, part)]
            make_room(folder.parent, sum(part.file_size for part in wanted), "unpacked images")
            say(f"Unpacking {archive} into {folder}.")
            with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                if not folder.exists():
                    (Path(scratch) / "set").mkdir()
                    content.extractall(Path(scratch) / "set", wanted)
                    (Path(scratch) / "set").rename(folder)
    # Zipping a folder wraps its content in that folder.
    inside = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def _may_be_read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    name = Path(member.filename)
    if member.file_size <= _SMALL or name.suffix.lower() in _SHARD_SUFFIXES:
        return True
    if name.suffix.lower() in TABLE_SUFFIXES:
        return member.file_size <= MOST_BYTES
    with archive.open(member) as content:
        return is_image(name, content)
