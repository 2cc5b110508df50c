"""Keeping users' text as text in CSV files that a spreadsheet will open."""

import codecs
import csv
import io
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from pathlib import Path

from cores_star.common.files import atomic_write

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")
_TRUE = {"1", "true", "yes", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "sant", "prawda", "истина"}
_FALSE = {"0", "", "false", "no", "falsch", "faux", "falso", "onwaar", "falskt", "fałsz", "ложь"}
_ROWS_AT_ONCE, _MOST_IN_MEMORY = 10_000, 2**26


def escape(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def truth(cell: str) -> bool | None:
    """None for a cell that says neither. Spreadsheets write truth in their own language."""
    word = re.sub(r"[.,]0+$", "", cell.casefold())
    return True if word in _TRUE else False if word in _FALSE else None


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
