"""What an operating point's decisions achieve on labelled images."""

from collections.abc import Callable

import numpy as np

from cores_star.labels.rates import Rate
from cores_star.models.operating_point import NEVER, TO_A_PERSON, OperatingPoint


def decision_rates(
    point: OperatingPoint,
    decided: np.ndarray,
    labels: np.ndarray,
    class_names: list[str],
    rate: Callable[[np.ndarray, np.ndarray], Rate | None],
) -> dict[str, Rate]:
    """`rate` is given which images count as hits, and which count at all. One that a person sees is not missed."""
    right, left = decided == labels, decided == TO_A_PERSON
    found = {"left to a person": rate(left, np.ones_like(left)), "wrong, of the others": rate(~right, ~left)}
    for label, name in enumerate(class_names):
        if point.claims[label] < NEVER or point.needs[label] > min(point.needs):
            found[f"recall of {name}"] = rate(right | left, labels == label)
            found[f"precision of {name}"] = rate(right, decided == label)
    return {title: value for title, value in found.items() if value}
