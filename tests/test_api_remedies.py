"""What the Python API asks for in a refusal is done, and must give the right data."""

import numpy as np
import pytest
from helpers import clusters, coloured_images

from cores_star import CoresStarError, find_label_issues
from cores_star.data.sources.in_memory import from_memory

IMAGES, LABELS = coloured_images([4, 4])
RIGHT = {"images": IMAGES, "labels": LABELS, "test": None, "class_names": None}


@pytest.mark.parametrize(
    ("refused", "words", "followed"),
    [
        ({"labels": None}, "a Dataset of", {"images": list(zip(IMAGES, LABELS, strict=True))}),
        ({"labels": LABELS[:-1]}, "one label per image", {"labels": LABELS}),
        ({"labels": LABELS / 2}, "class numbers or names", {"labels": ["a"] * 4 + ["b"] * 4}),
        ({"labels": [[label, 5] for label in LABELS]}, "one-hot rows", {"labels": np.eye(2, dtype=int)[LABELS]}),
        ({"labels": "cat"}, "a list or an array", {"labels": LABELS.tolist()}),
        ({"images": IMAGES / 64 - 2}, r"floats in \[0, 1\]", {"images": IMAGES / 255}),
        ({"images": [*IMAGES[:-1], IMAGES[-1, :8]]}, "Resize them", {"images": list(IMAGES)}),
        ({"class_names": ["a", "a"]}, "Give each class its own", {"class_names": ["a", "b"]}),
        ({"class_names": ["a"]}, "list every class", {"class_names": ["a", "b"]}),
        ({"groups": [1, 2]}, "one group for each", {"groups": [1, "b", None, 1, 2, 2, 3, 3]}),
        ({"test": "test/"}, r"takes \(images, labels\)", {"test": (IMAGES, LABELS)}),
        ({"test": (IMAGES[:, :8], LABELS)}, "Resize them", {"test": (IMAGES, LABELS)}),
        ({"test": (IMAGES, [None] * 8)}, "leave out `test`", {"test": None}),
    ],
)
def test_a_remedy_for_arrays_gives_the_images_their_labels(refused, words, followed):
    with pytest.raises(CoresStarError, match=words):
        from_memory(**RIGHT | refused)
    data = from_memory(**RIGHT | refused | followed)
    assert np.array_equal(data.images[:], IMAGES.transpose(0, 3, 1, 2)) and np.array_equal(data.labels, LABELS)


def test_logits_go_in_as_features_without_their_broken_rows():
    logits, labels, true = clusters([40, 40, 40], rate=0.1, apart=8, dimensions=3)
    with pytest.raises(CoresStarError, match="Pass logits as features="):
        find_label_issues(labels, probabilities=logits)
    logits[0] = np.nan
    with pytest.raises(CoresStarError, match="NaN or infinity: 0. Leave them out"):
        find_label_issues(labels, features=logits)
    assert np.array_equal(find_label_issues(labels[1:], features=logits[1:]).flagged, (labels != true)[1:])
