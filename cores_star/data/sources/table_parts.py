"""Which of a table's rows are for training, and which are held out. A column that might say so is never ignored."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.listing import Listing
from cores_star.data.parts import HOLDOUT, part_named, part_within, with_parts
from cores_star.data.sources.columns import Columns, cell
from cores_star.store.cells import truth

_MOST_VALUES = 12  # a column with more is about something else


class OtherColumns:
    """Watches the rows for a column that names parts under another heading."""

    def __init__(self, columns: Columns) -> None:
        self._header, used = columns.header, {columns.path, columns.label, *columns.classes}
        self._values = {column: set[str]() for column in range(columns.width) if column not in used}

    def see(self, row: list[str]) -> None:
        for column, values in list(self._values.items()):
            values.add(cell(row, column))
            if len(values) > _MOST_VALUES:
                del self._values[column]

    def refuse_parts(self, table: Path) -> None:
        for column, values in self._values.items():
            name = cell(self._header, column) if self._header else str(column + 1)
            parts = {_part_of(value, name) or part_within(value) for value in values} - {None}
            if len(parts) > 1 or (parts & {"test", "val"} and "" in values):
                raise CoresStarError(
                    f"The column {name!r} of {table} holds {listed(list(map(repr, sorted(values))))}, and may say "
                    f"which images are held out. If so, add --data.part_column {name!r}. To train on all rows, add "
                    "--data.part_column ''."
                )


def _part_of(text: str, heading: str) -> str | None:
    """Under a heading such as is_valid, true and false name parts too."""
    if text and (named := part_within(heading)) and (ticked := truth(text)) is not None:
        return named if ticked else "test" if named == "train" else "train"
    return HOLDOUT if text.casefold() == HOLDOUT else part_named(text)


def in_parts(table: Path, listing: Listing, cells: list[str], heading: str, *, chosen: bool) -> Listing:
    """`cells` has each image's, from the column `heading`, which the user may have `chosen`."""
    names = {text: _part_of(text, heading) for text in set(cells)}
    # A set or a subset can be other things.
    is_about_parts = chosen or any(map(part_within, names)) or (heading.casefold() == "split" and any(names))
    if not any(names.values()) and not is_about_parts:
        return listing
    if odd := [f"{image} has {text!r}" for image, text in zip(listing.ids, cells, strict=True) if not names[text]]:
        raise CoresStarError(
            f"In the column {heading!r} of {table}, {listed(odd, 3)}. Write train, val or test in every row, or add "
            "--data.part_column '' to train on all rows."
        )
    listing = replace(listing, holdout=frozenset(compress(listing.ids, (names[text] == HOLDOUT for text in cells))))
    parts = ["train" if names[text] == HOLDOUT else names[text] or "" for text in cells]
    if "train" not in parts or len(set(parts)) == 1:
        return listing
    return with_parts({name: listing.part([part == name for part in parts]) for name in sorted(set(parts))})
