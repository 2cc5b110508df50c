"""Pictures without their padding, for checks that look at pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.data.reading.picture import PADDING


def unpadded(image: np.ndarray) -> np.ndarray:
    content = image != PADDING
    rows, columns = content.any((0, 2)).nonzero()[0], content.any((0, 1)).nonzero()[0]
    return image[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] if len(rows) else image


def square(image: np.ndarray, side: int) -> Tensor:
    """The picture stretched to a square, still as bytes."""
    return F.interpolate(torch.tensor(unpadded(image))[None], (side, side), mode="bilinear", antialias=True)[0]
