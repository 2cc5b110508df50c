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
from cores_star.data.sources.columns import LABEL_NAMES, matching
from cores_star.data.sources.shards import find_shards, list_shards
from cores_star.settings.config import DataConfig


def list_parquet(path: Path, settings: DataConfig) -> Listing | None:
    files = find_shards(path, ".parquet")
    return list_shards(path, files, "Parquet file", partial(_rows, chosen=settings.label_column)) if files else None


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
    return list_shards(path, files, "Arrow file", partial(_rows, chosen=settings.label_column))


def _rows(file: Path, chosen: str | None) -> Iterator[tuple[str, str]]:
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
    for row, (label, path) in enumerate(zip(labels, paths, strict=True)):
        if isinstance(label, list | dict):
            raise CoresStarError(f"The column {column!r} of {file} holds lists. Give each image one label.")
        if label is None or label != label or label == -1:
            label = ""
        elif column in features:
            label = features[column][label]
        name = re.split(r"[/\\]", path or "")[-1]
        yield f"{row:07}-{name}".removesuffix("-"), tidy_label(str(label))


def _class_labels(schema: Any) -> dict[str, list[str]]:
    """The names that Hugging Face stores for columns of class numbers."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {name: kind["names"] for name, kind in described.items() if isinstance(kind, dict) and "names" in kind}
