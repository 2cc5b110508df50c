"""Keeping users' text as text in CSV files that a spreadsheet will open."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cores_star.common.files import write_bytes

_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?")


def escape(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows([escape(str(cell)) for cell in row] for row in rows)
    text = buffer.getvalue()
    # Excel needs the byte-order mark to recognise UTF-8. Plain ASCII is spared it, for other readers' sake.
    write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig", errors="backslashreplace"))
