"""Rows of text cells from CSV, TSV and xlsx files, in the encodings and dialects that people save."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cores_star.common.errors import CoresStarError
from cores_star.data.dataset import MOST_IMAGES

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MOST_BYTES = 2**29
HEADER_SEARCH_ROWS = 50
_MOST_ROWS = MOST_IMAGES + HEADER_SEARCH_ROWS
_MOST_COLUMNS = 1000
_DELIMITERS = ",;\t|"

Rows = Iterator[list[str]]


def readings(path: Path) -> Iterator[Rows]:
    """Each way to read the file: one per sheet, or one per delimiter. The caller takes the one that has its header."""
    _check_size(path, path.stat().st_size)
    if zipfile.is_zipfile(path):
        yield from _sheets(path)
        return
    text = _decode(path.read_bytes())
    _check_rows(path, max(text.count("\n"), text.count("\r")))
    for delimiter in _DELIMITERS:
        yield csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        text = content.decode("utf-32")
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16")
    elif content[:200].count(0) > len(content[:200]) / 4:
        text = content.decode("utf-16-be" if content[0] == 0 else "utf-16-le")
    else:
        try:
            text = content.decode("utf-8")
        except UnicodeDecodeError:
            text = content.decode("cp1252")
    # Old DOS tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if re.search(r"[\x00-\x08]", text):
        raise ValueError("it is not text")
    return text


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl  # slow to import, and most tables are CSV

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in sorted(workbook.worksheets, key=lambda sheet: sheet.sheet_state != "visible"):
        sheet.reset_dimensions()  # some writers state a wrong size
        rows = islice(sheet.iter_rows(values_only=True), _MOST_ROWS + 1)
        yield (["" if cell is None else str(cell) for cell in row[:_MOST_COLUMNS]] for row in rows)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise CoresStarError(f"{path} holds more than the limit of {MOST_BYTES >> 20} MiB. Keep only paths and labels.")


def _check_rows(path: Path, rows: int) -> None:
    if rows > _MOST_ROWS:
        raise CoresStarError(f"{path} has {rows:,} rows; the limit is {MOST_IMAGES:,}. Train on a part of them.")
