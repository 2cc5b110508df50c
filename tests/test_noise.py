import numpy as np
import pytest

from cores_star.data.noise import corrupt
from cores_star.settings.config import NoiseConfig

IMAGES = np.random.default_rng(0).integers(100, 156, (10_000, 1, 8, 8), dtype=np.uint8)
LABELS = np.arange(10_000) % 10


def noisy(kind, rate=0.5, seed=0):
    return corrupt(IMAGES, LABELS, 10, NoiseConfig(kind=kind, rate=rate), seed)


@pytest.mark.parametrize("kind", ["instance", "instance-classwise", "symmetric", "pair"])
def test_the_rate_is_the_share_of_wrong_labels(kind):
    assert (noisy(kind) != LABELS).mean() == pytest.approx(0.5, abs=0.015)
    assert np.array_equal(noisy(kind, 0), LABELS)
    assert np.array_equal(noisy(kind), noisy(kind)) and not np.array_equal(noisy(kind), noisy(kind, seed=1))


def test_each_kind_sends_labels_where_it_should():
    def largest_destination(kind):
        wrong = noisy(kind)[noisy(kind) != LABELS]
        return np.bincount(wrong).max() / len(wrong)

    assert set((noisy("pair") - LABELS) % 10) == {0, 1}
    assert largest_destination("symmetric") < 0.12
    assert largest_destination("instance") > 0.45 > largest_destination("instance-classwise")
