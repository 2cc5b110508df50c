"""Finding a table's header, and its columns of paths, labels and parts."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.reading.formats import has_image_suffix
from cores_star.settings.config import DataConfig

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
)
_PART_NAMES = (("split",), ("subset",), ("set",))


@dataclass(frozen=True)
class Columns:
    path: int
    label: int | None
    part: int | None
    group: int | None
    width: int
    header: list[str] | None

    def named(self, name: str) -> int | None:
        return next(iter(matching(self.header or [], name, ())), None)


def find_columns(table: Path, row: list[str], first: bool, settings: DataConfig, labelled: bool) -> Columns | None:
    """None unless `row` is the header, or the `first` row of a table without one."""
    chosen = settings.path_column, settings.label_column
    paths = matching(row, chosen[0], _PATH_NAMES)
    labels = matching(row, chosen[1], LABEL_NAMES) if labelled else []
    group = next(iter(matching(row, settings.group_column, ())), None)
    if paths and (labels or not labelled) and not has_image_suffix(row[paths[0]]):
        for role, columns in (("path", paths), ("label", labels)):
            if len(columns) > 1:
                names = listed([repr(row[column].strip()) for column in columns])
                raise CoresStarError(
                    f"{table} has several columns that could be the {role}: {names}. Choose with --data.{role}_column."
                )
        parts = matching(row, settings.part_column, _PART_NAMES) if labelled and settings.part_column != "" else []
        if labelled and settings.part_column and not parts:
            raise CoresStarError(
                f"{table} has no column {settings.part_column!r}; found {listed(row)}. Check --data.part_column."
            )
        return Columns(paths[0], next(iter(labels), None), next(iter(parts), None), group, len(row), row)
    if first and all(name is None or name.isdecimal() for name in chosen):
        path, label = (int(name or default) - 1 for name, default in zip(chosen, (1, 2), strict=True))
        if 0 <= path < len(row) and has_image_suffix(row[path]) and (0 <= label < len(row) or not labelled):
            return Columns(path, label if labelled else None, None, group, len(row), None)
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def matching(row: list[str], chosen: str | None, tiers: tuple[tuple[str, ...], ...]) -> list[int]:
    for names in ((_plain(chosen),),) if chosen else tiers:
        if found := [column for column, cell in enumerate(row) if _plain(cell) in names]:
            return found
    return [int(chosen) - 1] if chosen and chosen.isdecimal() and 1 < len(row) >= int(chosen) > 0 else []
