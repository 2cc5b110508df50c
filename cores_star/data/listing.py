"""Which files are the images and what their labels are, before any is opened."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import MOST_LISTED, Decision
from cores_star.data.reading.containers import exists
from cores_star.data.reading.formats import has_image_suffix, image_suffixes, is_image

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|DIV/0!|(REF|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|UNKNOWN|ERROR)!)")
_PARTS = {"train": ("train", "training"), "test": ("test", "testing"), "val": ("val", "valid", "validation", "dev")}


@dataclass(frozen=True)
class Listing:
    folder: Path
    ids: list[str]
    """Paths from `folder`, as the user wrote them."""
    labels: list[str]
    """Empty for an unlabelled image."""
    notes: tuple[str, ...] = ()
    """What was decided or left out, for the user to read."""
    held_out: "Listing | None" = None
    decisions: dict[str, Decision] = field(default_factory=dict)
    groups: dict[str, str] | None = None
    """By id, if the layout has the column that --data.group_column names."""

    def where(self, chosen: Sequence[bool]) -> "Listing":
        return replace(self, ids=list(compress(self.ids, chosen)), labels=list(compress(self.labels, chosen)))

    def noting(self, *notes: str) -> "Listing":
        return replace(self, notes=(*self.notes, *notes))


def part_named(name: str) -> str | None:
    return next((part for part, names in _PARTS.items() if name.strip().casefold() in names), None)


def with_parts(parts: dict[str, Listing]) -> Listing:
    """The training part, holding out the test part or, if that has no labels, the validation part."""
    held = next((name for name in ("test", "val") if name in parts and any(parts[name].labels)), None)
    roles = {"train": "trained on", held: "held out"}
    uses = [f"{name} ({len(part.ids):,} images) is {roles.get(name, 'not used')}" for name, part in parts.items()]
    return replace(parts["train"], held_out=parts.get(held or "")).noting(f"Parts: {'; '.join(uses)}.")


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_hidden(path.name))


def list_images(folder: Path) -> Listing:
    """Every image under `folder`, without a label."""
    ids, others = [], Counter[str]()
    for path in _walk(folder, frozenset()):
        if is_image(path):
            ids.append(path.relative_to(folder).as_posix())
        else:
            others[path.suffix.lower() or "without a suffix"] += 1
        if len(ids) > MOST_LISTED:
            raise CoresStarError(f"{folder} holds more than the limit of {MOST_LISTED:,} images. Use a part of them.")
    if not ids:
        raise CoresStarError(f"{folder} holds no images. Expected JPEG, PNG or another format that Pillow reads.")
    kinds = listed([f"{count:,} {suffix}" for suffix, count in others.most_common()])
    notes = (f"Skipped files that are not images: {kinds}.",) if others else ()
    return Listing(folder, sorted(ids), [""] * len(ids), notes)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # a link that leads back up
        return
    with os.scandir(folder) as entries:
        for entry in (entry for entry in entries if not _is_hidden(entry.name)):
            yield from _walk(Path(entry.path), ancestors | {real}) if entry.is_dir() else [Path(entry.path)]


def locate(folder: Path, written: str) -> Path:
    """The file that a written path means, allowing for Windows' slashes, macOS' accents and no suffix."""
    slashed = written.replace("\\", "/")
    for spelling in (written, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed)):
        if exists(path := folder / spelling):
            return path
    for suffix in () if has_image_suffix(written) else image_suffixes():
        for spelling in (slashed + suffix, slashed + suffix.upper()):
            if exists(path := folder / spelling):
                return path
    return folder / slashed


def tidy_label(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()  # a folder's name need not be valid UTF-8
    label = unicodedata.normalize("NFC", " ".join(text.split()))
    if _SPREADSHEET_ERROR.fullmatch(label):
        return ""
    whole_number = re.fullmatch(r"(-?\d+)[.,]0{1,2}", label)
    return whole_number[1] if whole_number else label


def class_names_of(labels: Iterable[str], source: object) -> list[str]:
    names = set(labels) - {""}
    spellings = defaultdict(list)
    for name in sorted(names):
        spellings[name.casefold()].append(name)
    if clashes := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        raise CoresStarError(
            f"{source} has labels that differ only by case: {listed(clashes, separator='; ')}. Spell each one way."
        )
    return sorted(names, key=lambda name: (0, int(name), name) if re.fullmatch(r"-?\d{1,18}", name) else (1, 0, name))
