"""Which files are the images and what their labels are, before any is opened."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from pathlib import Path

import numpy as np

from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import MOST_LISTED, Decision
from cores_star.data.reading.containers import exists
from cores_star.data.reading.formats import has_image_suffix, image_suffixes, is_image
from cores_star.data.spellings import refuse_respellings
from cores_star.data.votes import Ballot

_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|DIV/0!|(REF|VALUE|NUM|NULL|SPILL|CALC|FIELD|BLOCKED|UNKNOWN|ERROR)!)")


@dataclass(frozen=True)
class Listing:
    folder: Path
    ids: list[str]
    """Paths from `folder`, as the user wrote them."""
    labels: list[str]
    """Empty for an unlabelled image."""
    notes: tuple[str, ...] = ()
    """What was decided or left out, for the user to read."""
    warnings: tuple[str, ...] = ()
    held_out: "Listing | None" = None
    table: Path | None = None
    """Where the labels come from, if from one."""
    is_export: bool = False
    """Whether that is a labelling tool's export."""
    read: frozenset[Path] = frozenset()
    """The tables that have been taken into account."""
    decisions: dict[str, Decision] = field(default_factory=dict)
    groups: dict[str, str] | None = None
    """By id, if the layout has the column that --data.group_column names."""
    ballots: dict[str, Ballot] = field(default_factory=dict)
    """By id, if the layout names annotators. The labels are then the majority's."""
    holdout: frozenset[str] = frozenset()
    """The images that the run before held out, if the table comes from its report."""
    cells: dict[str, dict[str, str]] = field(default_factory=dict)
    """Other columns that were asked for, by id."""

    def where(self, chosen: Sequence[bool]) -> "Listing":
        return replace(self, ids=list(compress(self.ids, chosen)), labels=list(compress(self.labels, chosen)))

    def part(self, chosen: Sequence[bool]) -> "Listing":
        """Some images, without the decisions about the others."""
        ids = set(compress(self.ids, chosen))
        return replace(self.where(chosen), decisions={i: made for i, made in self.decisions.items() if i in ids})

    def renamed(self, names: Mapping[str, str]) -> "Listing":
        def by_new_id[Value](values: dict[str, Value]) -> dict[str, Value]:
            return {names.get(image, image): value for image, value in values.items()}

        return replace(
            self,
            ids=[names.get(image, image) for image in self.ids],
            decisions=by_new_id(self.decisions),
            groups=None if self.groups is None else by_new_id(self.groups),
            ballots=by_new_id(self.ballots),
            holdout=frozenset(names.get(image, image) for image in self.holdout),
            cells={name: by_new_id(values) for name, values in self.cells.items()},
        )

    def noting(self, *notes: str) -> "Listing":
        return replace(self, notes=(*self.notes, *notes))

    def warning(self, *warnings: str) -> "Listing":
        return replace(self, warnings=(*self.warnings, *warnings))

    def group_names(self, ids: list[str]) -> np.ndarray | None:
        return None if self.groups is None else np.array([self.groups.get(image, "") for image in ids])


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
    kinds = listed([f"{count:,} {suffix}" for suffix, count in others.most_common()])
    notes = (f"Skipped files that are not images: {kinds}.",) if others else ()
    return Listing(folder, sorted(ids), [""] * len(ids), notes)


def image_paths(folder: Path) -> Iterator[str]:
    """By their suffix alone."""
    paths = islice(_walk(folder, frozenset()), MOST_LISTED)
    return (path.relative_to(folder).as_posix() for path in paths if has_image_suffix(path.name))


def other_files(folder: Path) -> list[Path]:
    """All but the images."""
    return [path for path in _walk(folder, frozenset()) if not is_image(path) and path.is_file()]


def no_images(folder: Path) -> CoresStarError:
    files = other_files(folder)
    suffixes = Counter(path.suffix.lower() or "without a suffix" for path in files)
    found = f", only {listed([f'{count:,} {suffix}' for suffix, count in suffixes.most_common(3)])}" * bool(suffixes)
    remedy = "Expected JPEG, PNG or another format that Pillow reads."
    if any(_is_dicom(path) for path in files[:20]):
        remedy = "Those are DICOM files. Convert each to PNG first, such as with DCMTK: dcmj2pnm +on2 a.dcm a.png"
    return CoresStarError(f"{folder} holds no images{found}. {remedy}")


def _is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132).endswith(b"DICM")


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
    refuse_respellings(names, "labels", source)
    return sorted(names, key=lambda name: (0, int(name), name) if re.fullmatch(r"-?\d{1,18}", name) else (1, 0, name))
