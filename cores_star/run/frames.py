"""DataFrames in and out. One that comes in is saved as a table, so that it is read like any other."""

import hashlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cores_star.common.files import cache_folder
from cores_star.store.cells import unescape, write_csv

if TYPE_CHECKING:
    import pandas as pd

_TRUTHS = ("flagged", "conflicting_labels", "spare_copy", "blank", "dark", "tiny", "blurred", "outlier")
_NUMBERS = ("score", "likeness", "votes", "estimated_accuracy")


def names_files(images: Any) -> bool:
    """A DataFrame of nothing but numbers holds no paths."""
    is_table = hasattr(images, "select_dtypes") and not images.select_dtypes(exclude="number").columns.empty
    return isinstance(images, str | os.PathLike) or is_table


def saved_table(given: "pd.DataFrame") -> Path:
    frame = given.reset_index() if given.index.name else given
    cells = frame.astype(object).where(frame.notna(), "").map(str)
    header, rows = [str(name) for name in cells.columns], cells.to_numpy().tolist()
    path = cache_folder("tables") / hashlib.sha256(repr((header, rows)).encode()).hexdigest()[:16] / "DataFrame.csv"
    write_csv(path, header, rows)
    return path


def read_frame(path: Path) -> "pd.DataFrame | None":
    """Names stay text, whatever they look like."""
    import pandas as pd

    if not path.exists():
        return None
    frame = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig").map(unescape)
    for name in frame.columns.intersection(_TRUTHS):
        frame[name] = frame[name] == "true"
    for name in frame.columns.intersection(_NUMBERS):
        frame[name] = pd.to_numeric(frame[name])
    return frame
