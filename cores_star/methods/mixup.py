"""Mixup: Zhang, Cissé, Dauphin and Lopez-Paz, ICLR 2018."""

import numpy as np
import torch
from torch import Tensor

from augment.transfer import to_device


class Mixup:
    """One pairing of `count` rows, for inputs and targets alike. A row stays nearer to itself than to its partner."""

    def __init__(self, count: int, alpha: float) -> None:
        """The loop seeds PyTorch for each step, so a resumed run mixes as the first would have."""
        random = np.random.default_rng(int(torch.randint(2**24, ())))
        share, self.partners = random.beta(alpha, alpha), torch.from_numpy(random.permutation(count))
        self.share = min(share, 1 - share)

    def __call__(self, values: Tensor) -> Tensor:
        return values.lerp(values[to_device(self.partners, values.device)], self.share)
