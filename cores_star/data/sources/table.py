"""A table of image paths and labels: finding its header and columns, and checking its rows."""

import posixpath
import re
import unicodedata
from itertools import chain, islice
from pathlib import Path

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.listing import IMAGE_SUFFIXES, Listing, tidy_label
from cores_star.data.reading.spreadsheets import HEADER_SEARCH_ROWS, TABLE_SUFFIXES, Rows, readings
from cores_star.settings.config import DataConfig
from cores_star.store.cells import unescape

# Within a tier no name is more telling than another, so two of them together are ambiguous.
_PATH_NAMES = (
    ("path", "filepath", "imagepath", "imgpath", "relativepath"),
    ("file", "filename", "imagefile", "imagefilename", "imagename", "fname"),
    ("image", "img", "photo", "picture"),
    ("imageid", "id", "name"),
)
_LABEL_NAMES = (
    ("label", "labels", "labelname", "givenlabel", "class", "classname", "category", "categoryname", "target"),
    ("classid", "labelid", "categoryid", "tag", "type", "y"),
)
_SPREADSHEET_BLANKS = ("#N/A", "#REF!", "#VALUE!", "#NAME?")


def list_table(path: Path, settings: DataConfig) -> Listing | None:
    if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
        return read_table(path, settings.path_column, settings.label_column)
    return None


def read_table(path: Path, path_column: str | None, label_column: str | None, *, labelled: bool = True) -> Listing:
    with reading(path, "table", "Save it as CSV, TSV or xlsx, with a column of image paths and one of labels."):
        widest: list[str] = []
        for rows in readings(path):
            for line, row in enumerate(islice(rows, HEADER_SEARCH_ROWS), 1):
                paths = _columns(row, path_column, _PATH_NAMES)
                labels = _columns(row, label_column, _LABEL_NAMES) if labelled else []
                if paths and (labels or not labelled):
                    _check_one(path, row, paths, "path")
                    _check_one(path, row, labels, "label")
                    return _read_rows(path, rows, row, line, paths[0], labels[0] if labels else None)
                if line == 1 and len(row) == 2 and _is_image(row[0]) and not (path_column or label_column):
                    return _read_rows(path, chain([row], rows), ["path", "label"], 0, 0, 1 if labelled else None)
                widest = max(widest, [cell.strip()[:40] for cell in row if cell.strip()], key=len)
    raise CoresStarError(
        f"{path} has no header row with columns like {path_column or 'path'!r} and {label_column or 'label'!r}; "
        f"found {listed(widest) or 'nothing'}. "
        "Add a header, or name the columns with --data.path_column and --data.label_column."
    )


def _is_image(cell: str) -> bool:
    return cell.strip().lower().endswith(IMAGE_SUFFIXES)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def _columns(row: list[str], chosen: str | None, tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    for names in ((_plain(chosen),),) if chosen else tiers:
        if found := [column for column, cell in enumerate(row) if _plain(cell) in names]:
            return found
    return []


def _check_one(path: Path, header: list[str], columns: list[int], role: str) -> None:
    if len(columns) > 1:
        names = listed([repr(header[column].strip()) for column in columns])
        raise CoresStarError(
            f"{path} has several columns that could be the {role}: {names}. Choose with --data.{role}_column."
        )


def _cell(row: list[str], column: int | None) -> str:
    return unescape(row[column].strip(" \t\r\n\xa0\u200b\ufeff")) if column is not None and column < len(row) else ""


def _read_rows(
    path: Path, rows: Rows, header: list[str], header_line: int, path_column: int, label_column: int | None
) -> Listing:
    entries: dict[str, tuple[str, str]] = {}
    conflicts, pathless = [], []
    for line, row in enumerate(rows, header_line + 1):
        written, label = _cell(row, path_column), _cell(row, label_column)
        if row == header or not (written or label) or _is_comment(row, written):
            continue
        if "\n" in written + label and any(
            suffix in (written + label).lower().partition("\n")[2] for suffix in IMAGE_SUFFIXES
        ):
            raise CoresStarError(f"Row {line} of {path} opens a quote that swallows the next rows. Close or remove it.")
        if any(cell.strip() for cell in row[len(header) :]):
            raise CoresStarError(
                f"Row {line} of {path} has more cells than the header. Quote cells that hold the separator."
            )
        if not written:
            pathless.append(line)
            continue
        label = "" if label in _SPREADSHEET_BLANKS else tidy_label(label)
        key = posixpath.normpath(unicodedata.normalize("NFC", written.replace("\\", "/")))
        first_written, first_label = entries.get(key, (written, ""))
        if label and first_label and label != first_label:
            conflicts.append(f"{written} is {first_label!r} and {label!r}")
        entries[key] = (first_written, first_label or label)
    if conflicts:
        raise CoresStarError(
            f"{path} gives one image two labels: {listed(conflicts, separator='; ')}. Keep one row each."
        )
    if not entries:
        raise CoresStarError(f"{path} has a header but no rows. Add one row per image.")
    if pathless:
        warn(f"{path}: ignoring rows without a path: {listed(pathless)}.")
    # Sorted, so that the order of the rows does not change the result.
    ordered = [entries[key] for key in sorted(entries)]
    return Listing(path.parent, [written for written, _ in ordered], [label for _, label in ordered])


def _is_comment(row: list[str], written: str) -> bool:
    return row[0].startswith("#") and not _is_image(written)
