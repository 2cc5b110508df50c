"""Parquet files with embedded images, and Hugging Face datasets saved on disk."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from cores_star.common.errors import CoresStarError, listed, reading
from cores_star.data.listing import Listing, tidy_label
from cores_star.data.reading.containers import image_column, open_table, require_datasets
from cores_star.data.sources.columns import LABEL_NAMES, PART_NAMES, Columns, matching
from cores_star.data.sources.shards import find_shards, list_shards
from cores_star.data.sources.table_parts import OtherColumns
from cores_star.settings.config import DataConfig


def list_parquet(path: Path, settings: DataConfig) -> Listing | None:
    files = find_shards(path, ".parquet")
    return (
        list_shards(path, files, "Parquet file", partial(_rows, settings=settings), settings.part_column)
        if files
        else None
    )


def list_saved_dataset(path: Path, settings: DataConfig) -> Listing | None:
    marks = [path / name for name in ("dataset_dict.json", "state.json") if (path / name).is_file()]
    if not (marks and find_shards(path, ".arrow")):
        return None
    require_datasets()
    import datasets

    # The folder may hold other Arrow files too, left by `map`.
    with reading(marks[0], "saved dataset", "Save it again with save_to_disk."):
        saved = datasets.load_from_disk(str(path.resolve()))
    parts = saved.values() if isinstance(saved, dict) else [saved]
    files = [path / Path(file["filename"]).relative_to(path.resolve()) for part in parts for file in part.cache_files]
    return list_shards(path, files, "Arrow file", partial(_rows, settings=settings), settings.part_column)


def _rows(file: Path, settings: DataConfig) -> Iterator[tuple[str, str, str]]:
    chosen = settings.label_column
    table, parquet = open_table(file), file.suffix.lower() == ".parquet"
    schema = table.schema_arrow if parquet else table.schema
    images, features = image_column(schema, file), _class_labels(schema)
    found = [schema.names[column] for column in matching(schema.names, chosen, LABEL_NAMES)]
    candidates = found or ([] if chosen else list(features))
    if len(candidates) != 1:
        raise CoresStarError(
            f"Which column of {file} holds the labels? It has {listed(schema.names)}. Name it with --data.label_column."
        )
    (column,) = candidates
    has_names = "path: " in str(schema.field(images).type)
    # Only these columns are read, so that listing never touches the images.
    columns = table.read([column, *[f"{images}.path"] * has_names]) if parquet else table
    labels = columns[column].to_pylist()
    paths = columns.flatten()[f"{images}.path"].to_pylist() if has_names else [None] * len(labels)
    parts = _parts(file, table, schema, {images, column}, settings.part_column) or [""] * len(labels)
    for row, (label, path) in enumerate(zip(labels, paths, strict=True)):
        if isinstance(label, list | dict):
            raise CoresStarError(f"The column {column!r} of {file} holds lists. Give each image one label.")
        if label is None or label != label or label == -1:
            label = ""
        elif column in features:
            label = features[column][label]
        name = re.split(r"[/\\]", path or "")[-1]
        yield f"{row:07}-{name}".removesuffix("-"), tidy_label(str(label)), parts[row]


def _parts(file: Path, table: Any, schema: Any, used: set[str], chosen: str | None) -> list[str]:
    """The cells of its column of parts, if it has one."""
    plain = [field.name for field in schema if re.match("(large_)?string|dictionary|bool", str(field.type))]
    names = [name for name in plain if name not in used and chosen != ""]
    columns = table.read(names) if file.suffix.lower() == ".parquet" else table
    cells = [["" if value is None else str(value) for value in columns[name].to_pylist()] for name in names]
    if found := matching(names, chosen, PART_NAMES):
        return cells[found[0]]
    if chosen:
        raise CoresStarError(f"{file} has no column {chosen!r} of text. Check --data.part_column.")
    others = OtherColumns(Columns(path=-1, label=None, width=len(names), header=names))
    for row in zip(*cells, strict=True):
        others.see(list(row))
    others.refuse_parts(file)
    return []


def _class_labels(schema: Any) -> dict[str, list[str]]:
    """The names that Hugging Face stores for columns of class numbers."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in described.items() if isinstance(kind, dict) and "names" in kind}
