"""A table or list of images and their labels. Every table that a person may have edited comes in through here."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain, compress, islice
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.decisions import REVIEW_COLUMNS, with_answers, with_marks
from cores_star.data.listing import Listing, tidy_label
from cores_star.data.parts import HOLDOUT, part_named
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.records import EXPORTED_LABEL
from cores_star.data.reading.spreadsheets import HEADER_SEARCH_ROWS, TABLE_SUFFIXES, open_quote, readings
from cores_star.data.sources.columns import Columns, cell, find_columns
from cores_star.data.sources.table_images import other_spellings, plain_path, with_images
from cores_star.data.sources.table_parts import OtherColumns, in_parts
from cores_star.data.votes import Ballot, majority
from cores_star.settings.config import DataConfig

NumberedRows = Iterator[tuple[int, list[str]]]
_REMEDY = "Save it as CSV, TSV or xlsx, with a column of image paths and one of labels."


class NoColumnsError(CoresStarError):
    """The table is about something else than images and their labels."""


def list_table(path: Path, settings: DataConfig) -> Listing | None:
    return read_table(path, settings) if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES else None


def read_table(path: Path, settings: DataConfig, *, labelled: bool = True) -> Listing:
    def read(spellings: Mapping[str, str]) -> tuple[Listing, list[str], str, Columns, list[str]]:
        with reading(path, "table", _REMEDY):
            rows, columns = _find_rows(path, settings, labelled)
            others = OtherColumns(columns)
            listing, parts, folder = _read_rows(path, _seen_by(others, rows, columns), columns, spellings=spellings)
        if labelled and columns.part is None and settings.part_column is None:
            others.refuse_parts(path)
        return with_images(path, listing, settings.images, folder), parts, folder, columns, listing.ids

    listing, parts, folder, columns, written = read({})
    # Only now that the images are found can two paths be known for one file.
    if spellings := other_spellings(written, listing):
        listing, parts, folder, columns, _ = read(spellings)
    is_export = columns.label is not None and columns.label == columns.named(EXPORTED_LABEL)
    listing = replace(listing, is_export=is_export, read=frozenset([path]))
    if folder and not settings.label_column:
        listing = listing.noting("Labels come from given_label; --data.label_column suggested_label accepts all.")
    if listing.folder != path.parent:
        listing = listing.noting(f"The images are in {listing.folder}.")
    if columns.header is None and columns.width > 2 and columns.label is not None and not settings.label_column:
        listing = listing.noting("Taking the second column for labels; choose another with --data.label_column 3.")
    if columns.part is None:
        return listing
    heading = cell(columns.header, columns.part) if columns.header else str(columns.part + 1)
    return in_parts(path, listing, parts, heading, chosen=bool(settings.part_column))


def _seen_by(others: OtherColumns, rows: NumberedRows, columns: Columns) -> NumberedRows:
    for line, row in rows:
        if row != columns.header and cell(row, columns.path):
            others.see(row)
        yield line, row


def read_review(path: Path, encoding: str | None = None, more: tuple[str, ...] = ()) -> Listing:
    """A table that a run or its report wrote, with its paths as written and the cells of `more` columns."""
    try:
        with reading(path, "table", _REMEDY):
            listing, parts, _ = _read_rows(path, *_find_rows(path, DataConfig(encoding=encoding), True), more)
    except NoColumnsError as error:
        raise CoresStarError(f"{path} lacks the columns path and label. Use a table as a report wrote it.") from error
    listing = replace(listing, holdout=frozenset(compress(listing.ids, (part.casefold() == HOLDOUT for part in parts))))
    tested = [part_named(part) == "test" for part in parts]
    return replace(listing.part([not row for row in tested]), held_out=listing.part(tested) if any(tested) else None)


def _find_rows(path: Path, settings: DataConfig, labelled: bool) -> tuple[NumberedRows, Columns]:
    """The rows from the header on."""
    widest: list[str] = []
    found: dict[str | None, tuple[NumberedRows, Columns]] = {}
    for sheet, rows in readings(path, settings.encoding):
        first, top = True, list(islice(rows, HEADER_SEARCH_ROWS))
        for line, row in enumerate(top, 1):
            if columns := find_columns(path, row, top[line:], first, settings, labelled):
                found[sheet] = (enumerate(chain(top[line - 1 :], rows), line), columns)
                break
            cells = [text.strip()[:40] for text in row if text.strip()]
            first, widest = first and not cells, max(widest, cells, key=len) if sheet or len(widest) < 2 else widest
        if None in found:
            break
    if None not in found and found and (settings.sheet not in found if settings.sheet else len(found) > 1):
        raise CoresStarError(
            f"{path} has paths and labels on the sheets {listed(list(found))}. Name one with --data.sheet."
        )
    if found:
        return found.get(settings.sheet, next(iter(found.values())))
    raise NoColumnsError(
        f"{path} has no header row with columns like {settings.path_column or 'path'!r} and "
        f"{settings.label_column or 'label'!r}; found {listed(widest) or 'nothing'}. "
        "Give the columns by name, or by position from 1, with --data.path_column and --data.label_column."
    )


def _swallows_rows(row: list[str], columns: Columns) -> bool:
    """Whether a cell goes on over lines that look like rows. A note of several lines does not."""
    lines = [re.split(r"[,;\t|]", line) for text in row for line in text.splitlines()[1:]]
    if has_image_suffix(cell(row, columns.path)):
        return any(has_image_suffix(text.strip('"')) for cells in lines if len(cells) > 1 for text in cells)
    return any(len(cells) >= max(columns.width, 2) for cells in lines)


def _data_rows(path: Path, rows: NumberedRows, columns: Columns) -> Iterator[tuple[int, list[str], str, str]]:
    """Each with its line, its path and its label."""
    for line, row in rows:
        written, (label, *others) = cell(row, columns.path), columns.labels_in(row)
        if _swallows_rows(row, columns):
            raise open_quote(path, line)
        comment = bool(row) and row[0].startswith("#") and not has_image_suffix(written)
        if row == columns.header or comment or not (written or label):
            continue
        if any(text.strip() for text in row[columns.width :]):
            raise CoresStarError(
                f"Row {line} of {path} has more cells than the first. Quote cells that hold the separator."
            )
        if others or label.startswith(('{"', '["', "['")):
            several = listed([label, *others])
            raise CoresStarError(f"Row {line} of {path} has several labels: {several}. Give each image one.")
        yield line, row, written, label


def _read_rows(
    path: Path, rows: NumberedRows, columns: Columns, more: tuple[str, ...] = (), spellings: Mapping[str, str] = {}
) -> tuple[Listing, list[str], str]:
    """With each image's part, and the folder that a run's own table names. `spellings` maps paths to others."""
    entries: dict[str, tuple[str, str, str]] = {}
    ballots = defaultdict[str, Ballot](dict)
    conflicts, pathless, tidy = [], [], cache(tidy_label)  # equal labels become one object
    optional = {name: columns.named(name) for name in (*REVIEW_COLUMNS, *more)} | {"group": columns.group}
    if lacking := [name for name in more if optional[name] is None]:
        raise CoresStarError(f"{path} lacks the column {lacking[0]}. Put it back, or restore the file.")
    filled: dict[str, dict[str, str]] = {name: {} for name, column in optional.items() if column is not None}
    from_a_run = columns.named("given_label") is not None
    folder_column, folder = columns.named("folder") if from_a_run else None, ""
    for line, row, written, label in _data_rows(path, rows, columns):
        if not written:
            pathless.append(line)
            continue
        label = tidy(label)
        key = plain_path(written)
        if other := spellings.get(key):
            written, key = other, plain_path(other)
        key = written if key == written else key  # spares a copy of every path
        first_written, first_label, part = entries.get(key, (written, "", cell(row, columns.part)))
        rival = first_label
        if label and columns.annotator is not None:
            rival = ballots[first_written].setdefault(tidy(cell(row, columns.annotator)), label)
        if label and rival and label != rival:
            conflicts.append(f"{written} is {rival!r} and {label!r}")
        if (other := cell(row, columns.part)) and part and _part(other) != _part(part):
            raise CoresStarError(f"{path} puts {written} in two parts, {part!r} and {other!r}. Keep it in one.")
        if (group := tidy(cell(row, columns.group))) and (first := filled["group"].get(first_written, group)) != group:
            raise CoresStarError(f"{path} puts {written} in two groups, {first!r} and {group!r}. Keep it in one.")
        entries[key] = (first_written, first_label or label, part or cell(row, columns.part))
        folder = folder or cell(row, folder_column)
        for name, cells in filled.items():
            if text := cell(row, optional[name]):
                cells[first_written] = tidy(text)
    if conflicts:
        raise CoresStarError(
            f"{path} gives one image two labels: {listed(conflicts, separator='; ')}. Keep one row each, or say "
            "who gave each label in a column named annotator."
        )
    if not entries:
        raise CoresStarError(f"{path} has a header but no rows. Add one row per image.")
    # Sorted, so that the order of the rows does not change the result.
    ids, labels, parts = map(list, zip(*(entries[key] for key in sorted(entries)), strict=True))
    labels = [majority(ballots[image]) if image in ballots else label for image, label in zip(ids, labels, strict=True)]
    listing = Listing(Path(folder) if folder else path.parent, ids, labels, table=path, groups=filled.get("group"))
    listing = replace(listing, ballots=dict(ballots), cells={name: filled[name] for name in more})
    answered = columns.label == columns.named("choice") and "previous_label" in filled
    listing = with_answers(listing, filled) if answered else with_marks(path, listing, filled, from_a_run)
    skipped = [f"Skipped {len(pathless):,} rows without a path: {listed(pathless)}."] * bool(pathless)
    return listing.noting(*skipped), parts, folder


def _part(text: str) -> str:
    return part_named(text) or text.casefold()
