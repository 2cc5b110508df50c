"""A table or list of images and their labels."""

import posixpath
import re
import unicodedata
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.decisions import marked_decisions
from cores_star.data.listing import Listing, locate, part_named, subfolders, tidy_label, with_parts
from cores_star.data.reading.containers import exists
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.spreadsheets import HEADER_SEARCH_ROWS, TABLE_SUFFIXES, open_quote, readings
from cores_star.data.sources.columns import Columns, find_columns
from cores_star.settings.config import DataConfig
from cores_star.store.cells import unescape

_PROBED_IDS = 20


class NoColumnsError(CoresStarError):
    """The table is about something else than images and their labels."""


def list_table(path: Path, settings: DataConfig) -> Listing | None:
    return read_table(path, settings) if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES else None


def read_table(path: Path, settings: DataConfig, *, labelled: bool = True) -> Listing:
    with reading(path, "table", "Save it as CSV, TSV or xlsx, with a column of image paths and one of labels."):
        widest: list[str] = []
        found = {}
        for sheet, rows in readings(path, settings.encoding):
            first = True
            for line, row in enumerate(islice(rows, HEADER_SEARCH_ROWS), 1):
                if columns := find_columns(path, row, first, settings, labelled):
                    found[sheet] = (enumerate(chain([row], rows), line), columns)
                    break
                cells = [cell.strip()[:40] for cell in row if cell.strip()]
                first, widest = first and not cells, max(widest, cells, key=len) if sheet or len(widest) < 2 else widest
            if None in found:
                break
        if None not in found and found and (settings.sheet not in found if settings.sheet else len(found) > 1):
            raise CoresStarError(
                f"{path} has paths and labels on the sheets {listed(list(found))}. Name one with --data.sheet."
            )
        if found:
            return _read_rows(path, *found.get(settings.sheet, next(iter(found.values()))), settings)
    raise NoColumnsError(
        f"{path} has no header row with columns like {settings.path_column or 'path'!r} and "
        f"{settings.label_column or 'label'!r}; found {listed(widest) or 'nothing'}. "
        "Give the columns by name, or by position from 1, with --data.path_column and --data.label_column."
    )


def _cell(row: list[str], column: int | None) -> str:
    return unescape(row[column].strip(" \t\r\n\xa0\u200b\ufeff")) if column is not None and column < len(row) else ""


def _swallows_rows(row: list[str], columns: Columns) -> bool:
    """Whether a cell goes on over lines that look like rows. A note of several lines does not."""
    lines = [re.split(r"[,;\t|]", line) for cell in row for line in cell.splitlines()[1:]]
    if has_image_suffix(_cell(row, columns.path)):
        return any(has_image_suffix(cell.strip('"')) for cells in lines if len(cells) > 1 for cell in cells)
    return any(len(cells) >= max(columns.width, 2) for cells in lines)


def _read_rows(path: Path, rows: "enumerate[list[str]]", columns: Columns, settings: DataConfig) -> Listing:
    entries: dict[str, tuple[str, str, str]] = {}
    conflicts, pathless, tidy = [], [], cache(tidy_label)  # equal labels become one object
    marks: dict[str, tuple[str, str]] = {}
    groups: dict[str, str] = {}
    review, previous = columns.named("review"), columns.named("previous_label")
    # A run's label_issues.csv names the folder that its ids are relative to.
    folder_column, folder = columns.named("folder") if columns.named("given_label") is not None else None, ""
    for line, row in rows:
        written, label = _cell(row, columns.path), _cell(row, columns.label)
        if _swallows_rows(row, columns):
            raise open_quote(path, line)
        if (
            row == columns.header
            or not (written or label)
            or (row[0].startswith("#") and not has_image_suffix(written))
        ):
            continue
        if any(cell.strip() for cell in row[columns.width :]):
            raise CoresStarError(
                f"Row {line} of {path} has more cells than the first. Quote cells that hold the separator."
            )
        if not written:
            pathless.append(line)
            continue
        label = tidy(label)
        key = posixpath.normpath(unicodedata.normalize("NFC", written.replace("\\", "/")))
        key = written if key == written else key  # spares a copy of every path
        first_written, first_label, part = entries.get(key, (written, "", _cell(row, columns.part)))
        if label and first_label and label != first_label:
            conflicts.append(f"{written} is {first_label!r} and {label!r}")
        entries[key] = (first_written, first_label or label, part)
        folder = folder or _cell(row, folder_column)
        if group := tidy(_cell(row, columns.group)):
            groups[first_written] = group
        if mark := _cell(row, review):
            marks[first_written] = (mark, tidy(_cell(row, previous)))
    if conflicts:
        raise CoresStarError(
            f"{path} gives one image two labels: {listed(conflicts, separator='; ')}. Keep one row each."
        )
    if not entries:
        raise CoresStarError(f"{path} has a header but no rows. Add one row per image.")
    # Sorted, so that the order of the rows does not change the result.
    ids, labels, parts = map(list, zip(*(entries[key] for key in sorted(entries)), strict=True))
    listing = Listing(Path(settings.images) if settings.images else _image_folder(path, ids, folder), ids, labels)
    listing = replace(listing, decisions=marked_decisions(path, listing, marks))
    listing = replace(listing, groups=None if columns.group is None else groups)
    if folder and not settings.label_column:
        listing = listing.noting("Labels come from given_label; --data.label_column suggested_label accepts all.")
    if listing.folder != path.parent:
        listing = listing.noting(f"The images are in {listing.folder}.")
    if pathless:
        listing = listing.noting(f"Skipped {len(pathless):,} rows without a path: {listed(pathless)}.")
    if columns.header is None and columns.width > 2 and columns.label is not None and not settings.label_column:
        listing = listing.noting("Taking the second column for labels; choose another with --data.label_column 3.")
    return _in_parts(path, listing, parts, settings)


def _in_parts(path: Path, listing: Listing, cells: list[str], settings: DataConfig) -> Listing:
    names = {cell: part_named(cell) for cell in set(cells)}
    if all(names.values()) and "train" in names.values():
        present = sorted({name for name in names.values() if name})
        return with_parts({part: listing.where([names[cell] == part for cell in cells]) for part in present})
    if settings.part_column:
        found = listed([repr(cell) for cell in sorted(names)])
        raise CoresStarError(
            f"The column {settings.part_column!r} of {path} holds {found}. Write train, val or test in every row."
        )
    return listing


def _image_folder(table: Path, ids: list[str], named: str) -> Path:
    """The one that the table names, or its own, unless it has none of the images and exactly one folder near it has."""
    sample = ids[:: 1 + len(ids) // _PROBED_IDS]

    def has_some(folder: Path) -> bool:
        return any(exists(locate(folder, image)) for image in sample)

    if named and has_some(Path(named)):
        return Path(named)
    if has_some(table.parent):
        return table.parent
    near = [folder for folder in (*subfolders(table.parent), table.absolute().parent.parent) if has_some(folder)]
    return near[0] if len(near) == 1 else table.parent
