"""How fine-tuning spends its hour."""

import math
from dataclasses import dataclass

PHOTO_SIDE = 224
_PASSES = 16_000  # of a photo: most of an hour on two cores
_SECONDS_A_PASS = 0.16
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 10
_IMAGES_A_STEP = 32
_MOST_UNLABELLED_PER_LABELLED = 4  # so that a step still holds some labels
_FORWARD_COST = 1 / 3  # of an image, in training passes
CONSISTENCY_COST = 1 + _FORWARD_COST  # a strong view is trained on, and a weak one gives its target


def unlabelled_per_labelled(labelled: int, unlabelled: int) -> float:
    """In a step. An epoch then sees every image once, unless labels are very few."""
    return min(unlabelled / labelled, _MOST_UNLABELLED_PER_LABELLED)


@dataclass(frozen=True)
class FineTuningBudget:
    """It is drawn up before the split, so it counts a wrong label's image like any other labelled one."""

    labelled: int
    unlabelled: int
    side: int

    @property
    def clean_batch(self) -> int:
        return round(_IMAGES_A_STEP / (1 + self._ratio))

    @property
    def epochs(self) -> int:
        return min(max(round(_PASSES / self._passes_an_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)

    @property
    def minutes(self) -> int:
        """On two cores, with the default backbone."""
        review = (self.labelled + self.unlabelled) * _FORWARD_COST * self._area
        return math.ceil((self.epochs * self._passes_an_epoch + review) * _SECONDS_A_PASS / 60)

    @property
    def _ratio(self) -> float:
        return unlabelled_per_labelled(self.labelled, self.unlabelled)

    @property
    def _passes_an_epoch(self) -> float:
        return self.labelled * (1 + CONSISTENCY_COST * self._ratio) * self._area

    @property
    def _area(self) -> float:
        return (self.side / PHOTO_SIDE) ** 2
