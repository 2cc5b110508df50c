"""Writing images as class folders of links. A table beside them keeps the labels that no folder could be named."""

import re
import shutil
import tempfile
import unicodedata
from itertools import count
from pathlib import Path

from cores_star.common.console import progress
from cores_star.common.errors import CoresStarError
from cores_star.data.reading.containers import holder, open_image_file
from cores_star.store.cells import write_csv

COLUMNS = ("path", "label", "review", "split")
_TABLE = "metadata.csv"
# What some system forbids, or would hide or trim.
_UNFIT = re.compile(r'^[.\s]|[\x00-\x1f<>:"/\\|?*%]|[.\s]$')
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|__macosx|__pycache__|@eadir|\$recycle\.bin", re.IGNORECASE
)
_MOST_BYTES = 200


def write_class_folders(out: Path, images: list[tuple[Path, str, str, str]]) -> None:
    """Each image is a row of `COLUMNS`."""
    # Beside a class folder is as bad as inside one.
    homes = {path.parent.parent if path.parent.name == label else path.parent for path, label, *_ in images}
    if any(out.resolve().is_relative_to(home.resolve()) for home in homes):
        raise CoresStarError(f"{out} would lie among the originals, and pass for a class. Choose another --out.")
    out.parent.mkdir(parents=True, exist_ok=True)
    taken, rows = {_TABLE}, []
    folders = {label: _free_name(Path(), label, "", taken) for label in sorted({image[1] for image in images} - {""})}
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        home = Path(scratch) / "set"
        for path, label, *others in progress(images, "Linking", len(images), "image"):
            link = _free_name(folders.get(label, Path()), path.stem, path.suffix, taken)
            (home / link).parent.mkdir(parents=True, exist_ok=True)
            _place(home / link, path)
            rows.append((link.as_posix(), label, *others))
        write_csv(home / _TABLE, ("file_name", *COLUMNS[1:]), rows)
        home.rename(out)


def _free_name(folder: Path, stem: str, suffix: str, taken: set[str]) -> Path:
    """One that every system can hold, and that none takes for another."""

    def escaped(found: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in found[0].encode())

    stem = stem.encode(errors="backslashreplace")[:_MOST_BYTES].decode(errors="ignore")
    for number in count(1):
        name = _UNFIT.sub(escaped, (stem if number == 1 else f"{stem}-{number}") + suffix)
        name = f"_{name}" if _RESERVED.fullmatch(name) else name
        if len(name.encode()) > _MOST_BYTES + 50:
            return _free_name(folder, stem[: len(stem) // 2], suffix, taken)
        if (key := unicodedata.normalize("NFC", (folder / name).as_posix()).casefold()) not in taken:
            taken.add(key)
            break
    return folder / name


def _place(link: Path, image: Path) -> None:
    if holder(image) != image:  # nothing can link into a shard
        with open_image_file(image) as source, link.open("xb") as copy:
            shutil.copyfileobj(source, copy)
        return
    try:
        link.symlink_to(image)
    except OSError:  # Windows asks for a privilege
        link.hardlink_to(image)
