"""Rows of text cells from CSV, TSV, JSON, XML and xlsx files, in the encodings and dialects that people save."""

import csv
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError, brief
from cores_star.data.dataset import MOST_LISTED
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.records import MOST_COLUMNS, json_rows, xml_rows

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".json", ".jsonl", ".xml")
MOST_BYTES = 2**29
HEADER_SEARCH_ROWS = 50
_MOST_ROWS = MOST_LISTED + HEADER_SEARCH_ROWS
_DELIMITERS = ",;\t|"
# A table says too little to choose between code pages: given a second one, Western labels come out garbled.
_WESTERN = "Windows-1252"
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", _WESTERN)

Rows = Iterator[list[str]]


def readings(path: Path, encoding: str | None) -> Iterator[tuple[str | None, Rows]]:
    """Each way to read the file: one per sheet, with its name, or one per delimiter. The caller takes what fits."""
    _check_size(path, path.stat().st_size)
    if zipfile.is_zipfile(path):
        yield from _sheets(path)
        return
    text = read_text(path, encoding)
    _check_rows(path, max(text.count("\n"), text.count("\r")))
    if rows_of := {".json": json_rows, ".jsonl": json_rows, ".xml": xml_rows}.get(path.suffix.lower()):
        yield None, iter(rows_of(text))
        return
    for delimiter in _DELIMITERS:
        yield None, _delimited(path, text, delimiter)
    yield None, (_spaced(line) for line in text.splitlines())


def read_text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    detected = encoding or chardet.detect(content, max_bytes=MOST_BYTES, include_encodings=_ENCODINGS)["encoding"]
    codec = detected or _WESTERN
    try:
        text = content.decode(codec)
    except (LookupError, UnicodeError) as error:
        raise CoresStarError(f"Cannot read {path} as {codec} ({brief(error)}). Check --data.encoding.") from error
    # Old DOS tools end a file with Ctrl-Z.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if re.search(r"[\x00-\x08]", text):
        raise ValueError("it is not text")
    if not encoding and codec == _WESTERN and not text.isascii():
        warn(f"{path} is not UTF-8. Reading it as {codec}; if names look garbled, use --data.encoding.")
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
    with warnings.catch_warnings(action="ignore"):
        workbook = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    for sheet in [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"] or workbook.worksheets:
        sheet.reset_dimensions()  # some writers state a wrong size
        yield sheet.title, _sheet_rows(sheet)


def _sheet_rows(sheet: Any) -> Rows:
    """A merged cell's text goes into each of its rows. openpyxl's own way to know them makes every empty cell too."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:
        areas = [range_boundaries(area.decode()) for area in re.findall(rb'mergeCell ref="(.+?)"', source.read())]
    starting = defaultdict(list)
    for column, top, _, bottom in areas:
        starting[top].append((column - 1, bottom))
    merged: dict[int, tuple[int, str]] = {}
    for number, values in enumerate(islice(sheet.iter_rows(values_only=True), _MOST_ROWS + 1), 1):
        row = dict(enumerate("" if value is None else str(value) for value in values[:MOST_COLUMNS]))
        merged |= {column: (bottom, row.get(column, "")) for column, bottom in starting.get(number, ())}
        row |= {column: text for column, (bottom, text) in merged.items() if number <= bottom and row}
        yield [row.get(column, "") for column in range(max(row, default=-1) + 1)]


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise CoresStarError(f"{path} holds more than the limit of {MOST_BYTES >> 20} MiB. Keep only paths and labels.")


def _check_rows(path: Path, rows: int) -> None:
    if rows > _MOST_ROWS:
        raise CoresStarError(f"{path} has {rows:,} rows; the limit is {MOST_LISTED:,}. Train on a part of them.")
