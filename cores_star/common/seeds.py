"""Independent random streams, each named by what it is for, so that none has state to save."""

import hashlib

import numpy as np


def derive_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def random_state(*parts: object) -> np.random.RandomState:
    """For what a saved split must rebuild: unlike Generator's, this stream is frozen across NumPy releases."""
    return np.random.RandomState(derive_seed(*parts) % 2**32)
