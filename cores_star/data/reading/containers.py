"""Images inside tar, Parquet and Arrow files. Their path goes on through the file: `part.tar/a.jpg`, `b.parquet/07`."""

import io
import os
import re
import tarfile
import threading
from functools import lru_cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cores_star.common.errors import CoresStarError

_INSIDE = re.compile(r"(.*\.(?:tar|parquet|arrow))[/\\](.+)", re.IGNORECASE | re.DOTALL)
_ONE_READER = threading.Lock()  # or every thread would unpack the same group of rows


def _split(path: Path) -> tuple[Path, str] | None:
    found = _INSIDE.fullmatch(str(path))
    return (Path(found[1]), found[2].replace("\\", "/")) if found and os.path.isfile(found[1]) else None  # noqa: PTH113


def holder(path: Path) -> Path:
    """The file on disk that an image is, or lies in."""
    return (_split(path) or (path,))[0]


def exists(path: Path) -> bool:
    return os.path.isfile(path) or _split(path) is not None  # noqa: PTH113 (Path.is_file raises on overlong names)


def open_image_file(path: Path) -> BinaryIO:
    if not (inside := _split(path)):
        return path.open("rb")
    file, member = inside
    with _ONE_READER:
        read = _tar_member if file.suffix.lower() == ".tar" else _table_cell
        return io.BytesIO(read(file, file.stat().st_ctime_ns, member))


def tar_members(file: Path) -> dict[str, tuple[int, int]]:
    """Each one's offset and size. A name that comes again is another sample, and so are its neighbours of that key."""
    members: dict[str, tuple[int, int]] = {}
    with tarfile.open(file, "r:") as archive:
        files = ((Path(part.name), (part.offset_data, part.size)) for part in archive if part.isreg())
        for _, neighbours in groupby(files, lambda found: (found[0].parent, found[0].name.partition(".")[0])):
            sample = {name.as_posix(): place for name, place in neighbours}
            prefix = f"repeat-{len(members)}/" * any(name in members for name in sample)
            members |= {prefix + name: place for name, place in sample.items()}
        if file.stat().st_size < archive.offset + tarfile.BLOCKSIZE:  # tarfile takes a cut header for the end
            raise ValueError("it ends early")
    return members


@lru_cache(16)
def _tar_index(file: Path, state: int) -> dict[str, tuple[int, int]]:
    return tar_members(file)


def _tar_member(file: Path, state: int, member: str) -> bytes:
    offset, size = _tar_index(file, state)[member]
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(size)


def require_datasets() -> None:
    if not find_spec("datasets"):
        raise CoresStarError(
            'Parquet files and Hugging Face datasets need an extra. Run: pip install "cores-star[datasets]"'
        )


def open_table(file: Path) -> Any:
    """A pyarrow ParquetFile, or a Table that is mapped from an Arrow file."""
    require_datasets()
    from pyarrow import ipc, memory_map, parquet

    if file.suffix.lower() == ".parquet":
        return parquet.ParquetFile(file)
    return ipc.open_stream(memory_map(str(file))).read_all()


def image_column(schema: Any, file: Path) -> str:
    """The column of encoded images: plain bytes, or Hugging Face's pairs of bytes and path."""
    found = [field.name for field in schema if re.match(r"(struct<(.*, )?bytes: )?(large_)?binary", str(field.type))]
    named = [name for name in found if name.lower() in ("image", "img", "jpg", "png")]
    if len(named or found) != 1:
        raise CoresStarError(
            f"{file} needs one column of encoded images, or one named image; it has {', '.join(schema.names)}. "
            "Save a table of paths as CSV instead."
        )
    return (named or found)[0]


@lru_cache(2)
def _opened_table(file: Path, state: int) -> tuple[Any, str, np.ndarray]:
    """With its image column, and the rows at which its groups start."""
    table = open_table(file)
    if file.suffix.lower() != ".parquet":
        return table, image_column(table.schema, file), np.zeros(1, int)
    sizes = [table.metadata.row_group(group).num_rows for group in range(table.num_row_groups)]
    return table, image_column(table.schema_arrow, file), np.cumsum([0, *sizes[:-1]])


@lru_cache(2)
def _group(file: Path, state: int, group: int) -> Any:
    table, column, _ = _opened_table(file, state)
    return (table.read_row_group(group, [column]) if file.suffix.lower() == ".parquet" else table)[column]


def _table_cell(file: Path, state: int, member: str) -> bytes:
    row, starts = int(member.partition("-")[0]), _opened_table(file, state)[2]
    group = int(starts.searchsorted(row, "right")) - 1
    cell = _group(file, state, group)[row - starts[group]].as_py()
    if isinstance(cell, dict):
        cell = cell["bytes"] or (cell.get("path") and (file.parent / cell["path"]).read_bytes())
    return cell or b""
