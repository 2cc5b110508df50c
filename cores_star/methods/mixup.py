"""Mixup: Zhang, Cissé, Dauphin and Lopez-Paz, ICLR 2018."""

import numpy as np
import torch
from torch import Tensor

from augment.transfer import to_device
from cores_star.engine.objective import Rows


class Mixup:
    """One pairing of `count` rows, for inputs and targets alike. A row stays nearer to itself than to its partner."""

    def __init__(self, count: int, alpha: float, rows: Rows) -> None:
        """The batch's `rows` seed it, so that a resumed run mixes as the first would have."""
        random = np.random.default_rng(int(rows.draws[0, -1] * 2**24))
        share, self.partners = random.beta(alpha, alpha), torch.from_numpy(random.permutation(count))
        self.share = min(share, 1 - share)

    def __call__(self, values: Tensor) -> Tensor:
        return values.lerp(values[to_device(self.partners, values.device)], self.share)
