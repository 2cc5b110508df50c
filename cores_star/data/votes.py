"""Labels by named annotators: any number for an image."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cores_star.common.errors import CoresStarError

Ballot = dict[str, str]
"""One image's labels, by annotator."""
_MOST_CELLS = 2**27


@dataclass(frozen=True, kw_only=True)
class Votes:
    """An entry for each vote."""

    rows: np.ndarray
    annotators: np.ndarray
    labels: np.ndarray
    names: list[str]
    """Of the annotators."""

    def of(self, rows: np.ndarray) -> "Votes | None":
        """Those on some rows, which must be sorted, and are then counted from 0."""
        kept = np.isin(self.rows, rows)
        present, annotators = np.unique(self.annotators[kept], return_inverse=True)
        names = [self.names[number] for number in present]
        votes = Votes(
            rows=rows.searchsorted(self.rows[kept]), annotators=annotators, labels=self.labels[kept], names=names
        )
        return votes if len(names) > 1 else None


def majority(ballot: Ballot) -> str:
    """A tie is settled as if by lot, but the same way in any order of the rows."""
    counts, seed = Counter(ballot.values()), zlib.crc32(repr(sorted(ballot.items())).encode())
    return max(sorted(counts), key=lambda label: (counts[label], hash((seed, zlib.crc32(label.encode())))), default="")


def numbered_votes(ballots: Mapping[str, Ballot], ids: Sequence[str], class_names: list[str]) -> Votes | None:
    """None unless there are several annotators."""
    classes = {name: number for number, name in enumerate(class_names)}
    cast = [
        (row, annotator, classes[label])
        for row, image in enumerate(ids if ballots else ())
        for annotator, label in sorted(ballots.get(image, {}).items())
        if label in classes
    ]
    if len({annotator for _, annotator, _ in cast}) < 2:
        return None
    if len(cast) * len(classes) > _MOST_CELLS:
        raise CoresStarError(
            f"{len(cast):,} votes times {len(classes):,} classes pass the limit of {_MOST_CELLS:,}. Train on a part "
            "with --data.limit, or keep one row for each image and add --data.annotator_column ''."
        )
    rows, annotators, labels = map(np.array, zip(*cast, strict=True))
    names, numbers = np.unique(annotators, return_inverse=True)
    return Votes(rows=rows, annotators=numbers, labels=labels, names=names.tolist())
