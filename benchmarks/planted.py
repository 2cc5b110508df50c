"""The photo sets with faults planted in them: copies, foreign photos, and unusable pictures."""

import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageFilter, ImageOps

from benchmarks.photo_sets import published_parts
from cores_star.store.cells import write_csv

Change = Callable[[Image.Image, random.Random], Image.Image]


def _resized(image: Image.Image, draw: random.Random) -> Image.Image:
    return ImageOps.scale(image, draw.uniform(0.4, 0.9))


def _recompressed(image: Image.Image, draw: random.Random) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=draw.randint(15, 60))
    return Image.open(buffer)


def _cropped(image: Image.Image, draw: random.Random) -> Image.Image:
    width, height = (round(side * draw.uniform(0.7, 0.95)) for side in image.size)
    left, top = draw.randint(0, image.width - width), draw.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


_COPIES: dict[str, Change] = {"resized": _resized, "recompressed": _recompressed, "cropped": _cropped}
_SPOILT: dict[str, Change] = {
    "blank": lambda image, draw: Image.new("RGB", image.size, tuple(draw.choices(range(256), k=3))),
    "dark": lambda image, draw: Image.blend(Image.new("RGB", image.size), image, draw.uniform(0.03, 0.15)),
    "blurred": lambda image, draw: image.filter(ImageFilter.GaussianBlur(max(image.size) * draw.uniform(0.01, 0.025))),
    "tiny": lambda image, draw: ImageOps.scale(image, draw.randint(16, 48) / max(image.size)),
}


@dataclass(frozen=True)
class Planted:
    table: Path
    faults: dict[str, set[str]]
    """The paths with each kind of fault. A copy's original counts as a duplicate too."""


def plant(name: str, clones: Path, out: Path, seed: int, each: int) -> Planted:
    """`each` images of every kind of copy, as many foreign ones, and a quarter as many of every unusable kind."""
    draw = random.Random(seed)
    rows = sorted(published_parts(name, clones)[0]["train"])
    foreign = sorted(published_parts("grocery" if name == "clothing" else "clothing", clones)[0]["train"])
    strangers = [(path, draw.choice(rows)[1]) for path, _ in draw.sample(foreign, each)]
    faults = {"duplicate": set[str](), "outlier": {str(path) for path, _ in strangers}, "unusable": set[str]()}
    draw.shuffle(rows)
    made = []
    out.mkdir(parents=True, exist_ok=True)
    for kind, change in (_COPIES | _SPOILT).items():
        for number in range(each if kind in _COPIES else each // 4):
            (source, label), path = rows.pop(), out.absolute() / f"{kind}-{number}.jpg"
            change(ImageOps.exif_transpose(Image.open(source)).convert("RGB"), draw).save(path, quality=90)
            made += [(path, label), *[(source, label)] * (kind in _COPIES)]
            faults["duplicate" if kind in _COPIES else "unusable"] |= {str(path), *[str(source)] * (kind in _COPIES)}
    write_csv(out / "table.csv", ("path", "label"), [*rows, *made, *strangers])
    return Planted(out / "table.csv", faults)
