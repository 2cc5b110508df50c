"""scikit-learn's 1,797 handwritten digits, which need no download."""

import numpy as np

from cores_star.data.dataset import HeldOut, TrainingData

_TRAINING_IMAGES = 1400


def load_digits() -> TrainingData:
    from sklearn import datasets  # seconds to import, and only this recipe needs it

    digits = datasets.load_digits()
    # RandomState's stream is frozen, so saved splits keep matching under later NumPy releases.
    order = np.random.RandomState(0).permutation(len(digits.target))
    images = (digits.images[order, None] * 255 / 16).round().astype(np.uint8)
    labels = digits.target[order].astype(np.int64)
    return TrainingData(
        images=images[:_TRAINING_IMAGES],
        labels=labels[:_TRAINING_IMAGES],
        true_labels=labels[:_TRAINING_IMAGES],
        ids=np.arange(_TRAINING_IMAGES),
        class_names=[str(digit) for digit in range(10)],
        source_size=_TRAINING_IMAGES,
        held_out=HeldOut(images=images[_TRAINING_IMAGES:], labels=labels[_TRAINING_IMAGES:]),
    )
