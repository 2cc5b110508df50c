"""Two public photo sets, read from clones of their repositories. docs/results.md says where they come from."""

import csv
import random
from pathlib import Path

from benchmarks.defects import Parts, write_defects
from cores_star.store.cells import write_csv

# Of clothing's labels, those that name one kind of garment, in groups of lookalikes.
_GARMENTS = (
    "T-Shirt Polo Top Undershirt Blouse Shirt Longsleeve Body",
    "Outwear Blazer Hoodie",
    "Pants Shorts Skirt Dress",
    "Hat Shoes",
)


def _clothing(clone: Path) -> tuple[Parts, dict[str, str]]:
    groups = {name: group for group in _GARMENTS for name in group.split()}
    table = csv.DictReader((clone / "images.csv").read_text().splitlines())
    rows = sorted((clone / f"images/{row['image']}.jpg", row["label"]) for row in table if row["label"] in groups)
    random.Random(0).shuffle(rows)
    fifth = len(rows) // 5
    return {"train": rows[fifth:], "test": rows[:fifth]}, groups


def _grocery(clone: Path) -> tuple[Parts, dict[str, str]]:
    files = {part: list(clone.glob(f"dataset/{part}/**/*.jpg")) for part in ("train", "test")}
    groups = {path.parts[-2]: path.parts[-3] for path in files["train"]}
    return {part: [(path, path.parts[-2]) for path in paths] for part, paths in files.items()}, groups


def published_parts(name: str, clones: Path) -> tuple[Parts, dict[str, str]]:
    return {"clothing": _clothing, "grocery": _grocery}[name](clones.absolute() / name)


def write_tables(name: str, clones: Path, out: Path) -> dict[str, str]:
    """Writes train.csv and test.csv with the published labels. Returns each class's group of lookalikes."""
    parts, groups = published_parts("clothing" if name == "defects" else name, clones)
    if name == "defects":
        parts = write_defects([path for path, _ in parts["train"] if path.exists()], out.absolute())
    for part, rows in parts.items():
        write_csv(out / f"{part}.csv", ("path", "label"), rows)
    return groups
