"""WebDataset shards: tar files in which an image and its label share a name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.listing import Listing, tidy_label
from cores_star.data.reading.containers import tar_members
from cores_star.data.reading.formats import has_image_suffix
from cores_star.data.sources.columns import LABEL_NAMES
from cores_star.data.sources.shards import find_shards, list_shards
from cores_star.settings.config import DataConfig

_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]+)")  # the format's key ends at the first dot of the file's name
_MOST_LABEL_BYTES = 2**20


def list_webdataset(path: Path, settings: DataConfig) -> Listing | None:
    if not (files := find_shards(path, ".tar")):
        if packed := find_shards(path, ".tar.gz") or find_shards(path, ".tgz"):
            raise CoresStarError(
                f"{packed[0]} is compressed, so its images cannot be read in place. "
                "Unpack it with tar if it holds class folders, or run gunzip on a shard."
            )
        return None
    others: set[str] = set()
    listing = list_shards(
        path, files, "tar shard", partial(_samples, settings=settings, others=others), settings.part_column
    )
    if others:
        listing = listing.noting(f"Each sample gives one image. Not used: {listed(sorted(others))}.")
    if not any(listing.labels):
        raise CoresStarError(
            f"No image in {path} has a label beside it, as a.jpg has in a.cls or a.json. Name the label's suffix or "
            "JSON key with --data.label_column, or unpack the archive if it holds class folders."
        )
    return listing


def _samples(file: Path, settings: DataConfig, others: set[str]) -> Iterator[tuple[str, str, str]]:
    field = settings.label_column
    samples: dict[str, dict[str, tuple[int, int]]] = defaultdict(dict)
    for name, place in tar_members(file).items():
        if found := _NAME.fullmatch(name):
            samples[found[1]][found[2]] = place
    names = (field, field.lower()) if field else ("cls", *LABEL_NAMES[0])
    with file.open("rb") as stream:

        def content(offset: int, size: int) -> bytes:
            stream.seek(offset)
            return stream.read(min(size, _MOST_LABEL_BYTES))

        for key, written in samples.items():
            parts = {suffix.lower(): place for suffix, place in written.items()}
            label = next((content(*parts[name]).decode("utf-8-sig") for name in names if name in parts), None)
            record = json.loads(content(*parts["json"])) if "json" in parts else None
            record = record if isinstance(record, dict) else {}
            if label is None:
                label = next((record[name] for name in names if name in record), None)
            if isinstance(label, list | dict):
                raise CoresStarError(f"{key} in {file} has several labels: {listed(list(label))}. Give each image one.")
            text = tidy_label(str(label)) if label is not None else ""
            # Of several pictures, the others are depth maps and masks: a.depth.png beside a.jpg.
            pictures = [suffix for suffix in written if has_image_suffix(f".{suffix}")]
            if pictures:
                suffix = min(pictures, key=lambda name: ("." in name, name.lower() == "png", name))
                others.update(set(pictures) - {suffix})
                yield (
                    f"{key}.{suffix}",
                    "" if text == "-1" else text,
                    str(record.get(settings.part_column or "split") or ""),
                )
