"""Rows of text cells from CSV, TSV and xlsx files, in the encodings and dialects that people save."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError, brief
from cores_star.data.dataset import MOST_LISTED
from cores_star.data.reading.formats import has_image_suffix

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm")
MOST_BYTES = 2**29
HEADER_SEARCH_ROWS = 50
_MOST_ROWS = MOST_LISTED + HEADER_SEARCH_ROWS
_MOST_COLUMNS = 1000
_DELIMITERS = ",;\t|"
# UTF-8 is never second-guessed, and a table says too little to choose among more than these.
_OTHER_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251"]

Rows = Iterator[list[str]]


def readings(path: Path, encoding: str | None) -> Iterator[tuple[str | None, Rows]]:
    """Each way to read the file: one per sheet, with its name, or one per delimiter. The caller takes what fits."""
    _check_size(path, path.stat().st_size)
    if zipfile.is_zipfile(path):
        yield from _sheets(path)
        return
    text = read_text(path, encoding)
    _check_rows(path, max(text.count("\n"), text.count("\r")))
    for delimiter in _DELIMITERS:
        yield None, _delimited(path, text, delimiter)
    yield None, (_spaced(line) for line in text.splitlines())


def read_text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    if (
        encoding is None
        and content.decode(errors="ignore").encode() == content
        and b"\0" not in content[:200].rstrip(b"\0")
    ):
        encoding = "utf-8"
    elif encoding is None:
        if (guess := from_bytes(content, cp_isolation=_OTHER_ENCODINGS, threshold=10).best()) is None:
            raise ValueError("it is not text, or its encoding has to be named with --data.encoding")
        encoding = guess.encoding
        if not encoding.startswith("utf"):
            warn(f"{path} is not UTF-8. Reading it as {encoding}; if names look garbled, use --data.encoding.")
    try:
        text = content.decode(encoding)
    except (LookupError, UnicodeError) as error:
        raise CoresStarError(f"Cannot read {path} as {encoding} ({brief(error)}). Check --data.encoding.") from error
    # Old DOS tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if re.search(r"[\x00-\x08]", text):
        raise ValueError("it is not text")
    return text


def open_quote(path: Path, line: int) -> CoresStarError:
    return CoresStarError(f"Row {line} of {path} opens a quote that swallows the next rows. Close or remove it.")


def _delimited(path: Path, text: str, delimiter: str) -> Rows:
    line = 1
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True):
            yield row
            line += 1
    except csv.Error as error:  # a cell has outgrown the module's limit
        raise open_quote(path, line) from error


def _spaced(line: str) -> list[str]:
    """Cells between spaces. A path that comes first may hold spaces itself."""
    words = line.split()
    count = next((number for number, word in enumerate(words, 1) if has_image_suffix(word)), 0)
    if count < 2:
        return words
    rest = "".join(line.split(None, count)[count:])
    return [line.removesuffix(rest).strip(), *words[count:]]


def _sheets(path: Path) -> Iterator[tuple[str, Rows]]:
    import openpyxl  # slow to import, and most tables are CSV

    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        merged = {name for name in archive.namelist() if "worksheets/" in name and b"mergeCell " in archive.read(name)}
    with warnings.catch_warnings(action="ignore"):
        # The lean read-only mode knows nothing of merged cells.
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=not merged, data_only=True)
    for sheet in [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"] or workbook.worksheets:
        if merged:
            _fill_merged_rows(sheet)
        else:
            sheet.reset_dimensions()  # some writers state a wrong size
        rows = islice(sheet.iter_rows(values_only=True), _MOST_ROWS + 1)
        yield sheet.title, (["" if cell is None else str(cell) for cell in row[:_MOST_COLUMNS]] for row in rows)


def _fill_merged_rows(sheet: Any) -> None:
    for area in list(sheet.merged_cells.ranges):
        sheet.unmerge_cells(area.coord)
        for row in range(area.min_row + 1, area.max_row + 1):
            sheet.cell(row, area.min_col, sheet.cell(area.min_row, area.min_col).value)


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise CoresStarError(f"{path} holds more than the limit of {MOST_BYTES >> 20} MiB. Keep only paths and labels.")


def _check_rows(path: Path, rows: int) -> None:
    if rows > _MOST_ROWS:
        raise CoresStarError(f"{path} has {rows:,} rows; the limit is {MOST_LISTED:,}. Train on a part of them.")
