"""Names that cannot be taken as written: one name spelt in two ways, and several labels in one cell."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from cores_star.common.errors import CoresStarError, listed


def refuse_respellings(names: Iterable[str], kind: str, source: object) -> None:
    """`kind` says what they are, such as labels or groups."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        spellings[re.sub(r"^0+(?=\d+$)", "", name.casefold())].append(name)
    if clashes := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        raise CoresStarError(
            f"{source} has {kind} that differ only by case or leading zeros: {listed(clashes, separator='; ')}. "
            "Spell each one way."
        )


def refuse_joined_tags(labels: Collection[str], source: object) -> None:
    """Tags betray themselves by also standing alone. Many a class has two words, so after a space all must."""
    alone = set(labels)

    def is_joined(label: str) -> bool:
        tags, words = [tag.strip() for tag in re.split(r"[|;,+]", label)], label.split()
        return (len(tags) > 1 and all(tags) and bool(alone.intersection(tags))) or (
            len(words) > 1 and alone.issuperset(words)
        )

    if joined := sorted(filter(is_joined, alone)):
        raise CoresStarError(
            f"In {source}, images have several tags, such as {listed(list(map(repr, joined)), 3)}. Give each image "
            "one label, or add --data.joined_tags to take each combination for a class."
        )
