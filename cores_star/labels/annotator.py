"""What is found out about one annotator."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Annotator:
    name: str
    votes: int
    accuracy: float
    """The estimated share of the votes that are right."""
    confusions: list[tuple[int, int, float]]
    """The commonest first: a true class, the label that it got, and about how often."""

    def confusions_in_words(self, class_names: list[str]) -> str:
        return "; ".join(
            f"{class_names[true]} as {class_names[label]} ({count:.0f})" for true, label, count in self.confusions
        )
