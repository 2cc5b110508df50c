"""Which of a set's images a case takes."""

import numpy as np

_FEW_CLASSES, _FEW_EACH = 4, 400
_UNEVEN_IMAGES, _UNEVEN_RATIO = 5000, 20


def _class_counts(sizes: np.ndarray, shape: str, random: np.random.Generator) -> np.ndarray:
    largest, second = np.argsort(-sizes, kind="stable")[:2]
    counts, classes = sizes.astype(float), len(sizes)
    match shape:
        case "few":  # four classes, or a tenth of many
            counts = _FEW_EACH * (random.permutation(classes) < max(_FEW_CLASSES, classes // 10))
        case "uneven":
            shares = random.permutation(np.geomspace(1, _UNEVEN_RATIO, classes))
            counts = _UNEVEN_IMAGES * shares / shares.sum()
        case "two":  # at 20 to 1
            counts = np.zeros(classes)
            counts[[largest, second]] = sizes[largest], sizes[largest] / 20
        case "major":  # one class holds 70%
            counts[np.arange(classes) != largest] *= 3 / 7 * sizes[largest] / (sizes.sum() - sizes[largest])
        case "tiny":
            counts[1::3] = 3
        case _:
            counts *= int(shape) / sizes.sum()
    return counts.round().astype(int)


def shaped_rows(true: np.ndarray, labels: np.ndarray, shape: str, random: np.random.Generator) -> np.ndarray:
    """`shape` is a name above, or a number of images. An image whose label names an absent class is left out."""
    counts = _class_counts(np.bincount(true), shape, random)
    members = [random.permutation(np.flatnonzero(true == k))[:count] for k, count in enumerate(counts)]
    rows = np.sort(np.concatenate(members))
    return rows[counts[labels[rows]] > 0]
