"""The train, validation and test parts of a set, and the words that name them."""

import re
from dataclasses import replace

from cores_star.data.listing import Listing

_WORDS = {
    "train": ("train", "training"),
    "test": ("test", "testing"),
    "val": ("val", "valid", "validation", "dev", "eval", "evaluation"),
}
HOLDOUT = "holdout"
"""In a table of parts: cut from the training images by an earlier run, and held out again by every later one."""
_NO_LABEL = ("", "-1")


def part_named(name: str) -> str | None:
    return next((part for part, words in _WORDS.items() if name.strip().casefold() in words), None)


def part_within(path: str) -> str | None:
    """By a word of the innermost name that has one: `train_val/test-0.tar` is test, and `train_val/0.tar` is train."""
    for name in reversed(path.split("/")):
        found = {part_named(word) for word in re.split(r"[\W_\d]+", name)}
        if part := next((part for part in _WORDS if part in found), None):
            return part
    return None


def apart_from_its_part(name: str) -> str:
    """`seg_train` and `seg_test` are alike in this, and `bullet_train` and `crash_test` are not."""
    return " ".join(word for word in re.split(r"[\W_]+|(?<=\D)(?=\d)", name.casefold()) if not part_named(word))


def with_parts(parts: dict[str, Listing]) -> Listing:
    """The training part, holding out the test part or, if that has no labels, the validation part."""
    classes = set(parts["train"].labels)
    # One folder that is no class, such as test/images, only wraps its images.
    labels = {name: set(part.labels).difference(_NO_LABEL) for name, part in parts.items()}
    labelled = [
        name for name, found in labels.items() if len(found) > 1 or found & classes or (found and parts[name].table)
    ]
    held = next((name for name in ("test", "val") if name in labelled), None)
    roles = {"train": "trained on", held: "held out"}
    uses = [f"{name} ({len(part.ids):,} images) is {roles.get(name, 'not used')}" for name, part in parts.items()]
    read = frozenset().union(*(part.read for part in parts.values()))
    return replace(parts["train"], held_out=parts.get(held or ""), read=read).noting(f"Parts: {'; '.join(uses)}.")
