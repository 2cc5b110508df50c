"""Finding a table's header, and its columns of paths, labels, parts, groups and annotators."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.reading.records import EXPORTED_LABEL
from cores_star.settings.config import DataConfig
from cores_star.store.cells import truth, unescape

# Within a tier no name is more telling than another, so two of them together are ambiguous.
_PATH_NAMES = (
    ("path", "filepath", "imagepath", "imgpath", "relativepath"),
    ("file", "filename", "imagefile", "imagefilename", "imagename", "fname"),
    ("image", "img", "photo", "picture"),
    ("imageid", "id", "name"),
)
LABEL_NAMES = (
    ("label", "labels", "labelname", "givenlabel", "class", "classname", "category", "categoryname", "target"),
    ("classid", "labelid", "categoryid", "tag", "type", "y"),
    ("choice", EXPORTED_LABEL),
)
PART_NAMES = (("split",), ("subset",), ("set",))
_ANNOTATOR_NAMES = (("annotator", "annotatorid"), ("labeler", "labeller", "rater", "worker", "workerid"))
_NUMBER = re.compile(r"\s*-?\d+([.,]0+)?\s*")
_UNLABELLED_COLUMN = "unlabeled"  # Roboflow's


@dataclass(frozen=True, kw_only=True)
class Columns:
    path: int
    label: int | None
    classes: tuple[int, ...] = ()
    """In place of `label`: a column of 0 and 1 for each class."""
    part: int | None = None
    group: int | None = None
    annotator: int | None = None
    width: int
    header: list[str] | None = None

    def named(self, name: str) -> int | None:
        return next(iter(matching(self.header or [], name, ())), None)

    def labels_in(self, row: list[str]) -> list[str]:
        if self.header is None or not self.classes:
            return [cell(row, self.label)]
        names = [cell(self.header, column) for column in self.classes if truth(cell(row, column))]
        return [name for name in names if name.casefold() != _UNLABELLED_COLUMN] or [""]


def cell(row: list[str], column: int | None) -> str:
    return unescape(row[column].strip(" \t\r\n\xa0\u200b\ufeff")) if column is not None and column < len(row) else ""


def find_columns(
    table: Path, row: list[str], below: list[list[str]], first: bool, settings: DataConfig, labelled: bool
) -> Columns | None:
    """None unless `row` is the header, or the `first` row of a table without one."""
    below = [cells for cells in below if any(map(str.strip, cells))]
    bare = _without_header(row, below, settings, labelled) if first else None
    return bare or _from_header(table, row, below, settings, labelled)


def _without_header(row: list[str], below: list[list[str]], settings: DataConfig, labelled: bool) -> Columns | None:
    chosen = settings.path_column, settings.label_column
    if not all(name is None or name.isdecimal() for name in chosen):
        return None
    path, label = (int(name or default) - 1 for name, default in zip(chosen, (1, 2), strict=True))
    if not (0 <= path < len(row) and (0 <= label < len(row) or not labelled)):
        return None
    # A header's cell is no number, and does not come again further down.
    labels = [cell(cells, label) for cells in (row, *below)]
    like_the_rest = all(map(_NUMBER.fullmatch, labels)) or (bool(labels[0]) and labels[0] in labels[1:])
    bare_id = like_the_rest and not matching(row, None, _PATH_NAMES) and all(len(cells) == len(row) for cells in below)
    if not (has_image_suffix(row[path]) or bare_id):
        return None
    group = next(iter(matching(row, settings.group_column, ())), None)
    annotator = next(iter(matching(row, settings.annotator_column, ())), None)
    part = (
        next(iter(matching(row, settings.part_column, ())), None) if (settings.part_column or "").isdecimal() else None
    )
    return Columns(
        path=path, label=label if labelled else None, part=part, group=group, annotator=annotator, width=len(row)
    )


def _from_header(
    table: Path, row: list[str], below: list[list[str]], settings: DataConfig, labelled: bool
) -> Columns | None:
    paths = matching(row, settings.path_column, _PATH_NAMES)
    if not paths or has_image_suffix(row[paths[0]]):
        return None
    labels = matching(row, settings.label_column, LABEL_NAMES) if labelled else []
    classes = _class_columns(row, below, paths) if labelled and not (labels or settings.label_column) else ()
    if labelled and not (labels or classes):
        return None
    for role, columns in (("path", paths), ("label", labels)):
        if len(columns) > 1:
            names = listed([repr(row[column].strip()) for column in columns])
            raise CoresStarError(
                f"{table} has several columns that could be the {role}: {names}. Choose with --data.{role}_column."
            )

    def optional(role: str, chosen: str | None, names: tuple[tuple[str, ...], ...]) -> int | None:
        found = matching(row, chosen, names) if labelled and chosen != "" else []
        if labelled and chosen and not found:
            raise CoresStarError(f"{table} has no column {chosen!r}; found {listed(row)}. Check --data.{role}_column.")
        return next(iter(found), None)

    return Columns(
        path=paths[0],
        label=next(iter(labels), None),
        classes=classes,
        part=optional("part", settings.part_column, PART_NAMES),
        annotator=optional("annotator", settings.annotator_column, _ANNOTATOR_NAMES),
        group=next(iter(matching(row, settings.group_column, ())), None),
        width=len(row),
        header=row,
    )


def _class_columns(header: list[str], below: list[list[str]], paths: list[int]) -> tuple[int, ...]:
    """Two or more columns of 0 and 1, of which most rows tick one."""
    others = [column for column in range(len(header)) if column not in paths and header[column].strip()]
    found = tuple(column for column in others if all(truth(cell(row, column)) is not None for row in below))
    ticking_one = sum(sum(bool(truth(cell(row, column))) for column in found) == 1 for row in below)
    return found if len(found) > 1 and ticking_one > len(below) / 2 else ()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def matching(row: list[str], chosen: str | None, tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    for names in ((_plain(chosen),),) if chosen else tiers:
        if found := [column for column, text in enumerate(row) if _plain(text) in names]:
            return found
    return [int(chosen) - 1] if chosen and chosen.isdecimal() and 1 < len(row) >= int(chosen) > 0 else []
