"""Thresholds that turn probabilities into decisions, or leave an image to a person."""

from dataclasses import dataclass

import torch
from torch import Tensor

TO_A_PERSON = -1
NEVER = 2.0  # no probability reaches it


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """With a threshold for each class."""

    claims: list[float]
    """From this probability on, a class claims the image, even if another is likelier. That buys recall."""
    needs: list[float]
    """Below this probability, a class is not decided on. That buys precision."""
    promises: list[str]
    """What it was set for, in words."""

    def decide(self, probabilities: Tensor) -> Tensor:
        """Each image's class, or -1 for a person: if two classes claim it, or its class lacks what it needs."""
        claimed = (probabilities >= probabilities.new_tensor(self.claims)).float()
        chosen = (probabilities + claimed).argmax(1)
        enough = probabilities.gather(1, chosen[:, None])[:, 0] >= probabilities.new_tensor(self.needs)[chosen]
        return torch.where(enough & (claimed.sum(1) < 2), chosen, TO_A_PERSON)
