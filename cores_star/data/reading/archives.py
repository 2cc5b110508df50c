"""A zip file of images, unpacked once into the cache."""

import hashlib
import tempfile
import zipfile
from pathlib import Path

from filelock import FileLock

from cores_star.common.console import say
from cores_star.common.errors import reading
from cores_star.common.files import cache_folder, make_room


def unpacked(archive: Path) -> Path:
    with reading(archive, "zip file", "Download or write it again."), zipfile.ZipFile(archive) as content:
        members = content.infolist()
        key = hashlib.sha256(repr([(part.filename, part.CRC, part.file_size) for part in members]).encode())
        folder = cache_folder("unpacked") / key.hexdigest()[:24]
        if not folder.exists():
            make_room(folder.parent, sum(part.file_size for part in members), "unpacked images")
            say(f"Unpacking {archive} into {folder}.")
            with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                if not folder.exists():
                    content.extractall(Path(scratch) / "set")
                    (Path(scratch) / "set").rename(folder)
    # Zipping a folder wraps its content in that folder.
    inside = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder
