"""Keeping users' text as text in CSV files that a spreadsheet will open."""

import codecs
import csv
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from cores_star.common.files import atomic_write

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_ROWS_AT_ONCE, _MOST_IN_MEMORY = 10_000, 2**26


def escape(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_csv(path: Path) -> Iterator[dict[str, str]]:
    """For files that `write_csv` wrote."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from ({name: unescape(cell) for name, cell in row.items()} for row in csv.DictReader(file))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    # Excel needs the byte-order mark to recognise UTF-8. Plain ASCII is spared it, for other readers' sake.
    with tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as body, atomic_write(path) as file:
        plain, remaining = True, chain([header], rows)
        while part := list(islice(remaining, _ROWS_AT_ONCE)):
            buffer = io.StringIO()
            csv.writer(buffer).writerows([escape(str(cell)) for cell in row] for row in part)
            plain &= buffer.getvalue().isascii()
            body.write(buffer.getvalue().encode(errors="backslashreplace"))
        file.write(b"" if plain else codecs.BOM_UTF8)
        body.seek(0)
        shutil.copyfileobj(body, file)
