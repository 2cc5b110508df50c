"""Choose two operations and their strengths for each image, from five uniform numbers per image."""

from collections.abc import Callable

import torch
from torch import Tensor

from augment.operations import OPERATIONS

# The CIFAR-10 policy of Cubuk et al., 2019: (operation, probability, level from 0 to 9), twice.
CIFAR10_POLICY = (
    (("invert", 0.1, 0), ("contrast", 0.2, 6)),
    (("rotate", 0.7, 2), ("translate_x", 0.3, 9)),
    (("sharpness", 0.8, 1), ("sharpness", 0.9, 3)),
    (("shear_y", 0.5, 8), ("translate_y", 0.7, 9)),
    (("autocontrast", 0.5, 0), ("equalize", 0.9, 0)),
    (("shear_y", 0.2, 7), ("posterize", 0.3, 7)),
    (("color", 0.4, 3), ("brightness", 0.6, 7)),
    (("sharpness", 0.3, 9), ("brightness", 0.7, 9)),
    (("equalize", 0.6, 0), ("equalize", 0.5, 0)),
    (("contrast", 0.6, 7), ("sharpness", 0.6, 5)),
    (("color", 0.7, 7), ("translate_x", 0.5, 8)),
    (("equalize", 0.3, 0), ("autocontrast", 0.4, 0)),
    (("translate_y", 0.4, 3), ("sharpness", 0.2, 6)),
    (("brightness", 0.9, 6), ("color", 0.2, 8)),
    (("solarize", 0.5, 2), ("invert", 0.0, 0)),
    (("equalize", 0.2, 0), ("autocontrast", 0.6, 0)),
    (("equalize", 0.2, 0), ("equalize", 0.6, 0)),
    (("color", 0.9, 9), ("equalize", 0.6, 0)),
    (("autocontrast", 0.8, 0), ("solarize", 0.2, 8)),
    (("brightness", 0.1, 3), ("color", 0.7, 0)),
    (("solarize", 0.4, 5), ("autocontrast", 0.9, 0)),
    (("translate_y", 0.9, 9), ("translate_y", 0.7, 9)),
    (("autocontrast", 0.9, 0), ("solarize", 0.8, 3)),
    (("equalize", 0.8, 0), ("invert", 0.1, 0)),
    (("translate_y", 0.7, 9), ("autocontrast", 0.9, 0)),
)
_CIFAR10_TABLE = torch.tensor(
    [[(OPERATIONS.index(name), chance, level / 9) for name, chance, level in pair] for pair in CIFAR10_POLICY]
)
_RANDAUGMENT_OPERATIONS = torch.tensor([number for number, name in enumerate(OPERATIONS) if name != "invert"])
_RANDAUGMENT_STRENGTH = 9 / 30


def _signs(draws: Tensor) -> Tensor:
    return torch.where(draws[:, 3:5] < 0.5, -1.0, 1.0)


def autoaugment(draws: Tensor) -> tuple[Tensor, Tensor]:
    operations, chances, strengths = _CIFAR10_TABLE[(draws[:, 0] * len(_CIFAR10_TABLE)).long()].unbind(-1)
    return operations.long() * (draws[:, 1:3] < chances), strengths * _signs(draws)


def randaugment(draws: Tensor) -> tuple[Tensor, Tensor]:
    operations = _RANDAUGMENT_OPERATIONS[(draws[:, 1:3] * len(_RANDAUGMENT_OPERATIONS)).long()]
    return operations, _RANDAUGMENT_STRENGTH * _signs(draws)


POLICIES: dict[str, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "autoaugment": autoaugment,
    "randaugment": randaugment,
}
