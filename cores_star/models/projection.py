"""The fixed map from a backbone's features to those that the sieve and the head see."""

from typing import Self

import torch
from torch import Tensor, nn

_MOST_COMPONENTS = 512
_USUAL_WIDTH = 384
# Components that vary less than this many standardised features are not blown up, since much of that is noise.
_WHITENING_FLOOR = 2.0


class Projection(nn.Module):
    """The leading principal components of the standardised features, partly whitened. It ignores further columns."""

    mean: Tensor
    basis: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("basis", torch.zeros(width, components))

    @classmethod
    def of(cls, features: Tensor) -> Self:
        count, width = features.shape
        mean, deviations = features.mean(0), features.std(0)
        deviations = deviations + 0.01 * deviations.mean() + 1e-12  # a feature may never fire in these images
        standard = (features - mean) / deviations
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            _, lengths, directions = torch.svd_lowrank(standard, min(_MOST_COMPONENTS, count, width))
        variances = lengths.square() / count * _USUAL_WIDTH / width
        projection = cls(*directions.shape)
        projection.mean.copy_(mean)
        projection.basis.copy_(directions / deviations[:, None] / (variances + _WHITENING_FLOOR).sqrt())
        return projection

    def forward(self, features: Tensor) -> Tensor:
        return (features[..., : len(self.mean)].float() - self.mean) @ self.basis
