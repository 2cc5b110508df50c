"""How like each class an image looks, by two closed-form classifiers. Neither ever hears an image's own label.

Class means are steady with many classes and few images. Kernel regression follows classes that have several looks.
Both take soft `memberships`, [members, classes], and answer with [2, images, classes].
"""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.methods.adaptive.tuning import Tuning

_MOST_LANDMARKS = 1024
_ALL = slice(None)


def _whitener(values: Tensor, penalty: Tensor) -> Tensor:
    """W, such that `W @ W.T` inverts `values + penalty * I`."""
    identity = torch.eye(len(values), dtype=torch.float64)
    root = torch.linalg.cholesky(values.double() + penalty.clamp(min=1e-12) * identity)
    return torch.linalg.solve_triangular(root, identity, upper=False).T.float()


class Opinions:
    def __init__(self, members: Tensor, tuning: Tuning) -> None:
        count, size = members.shape
        self._centre = members.mean(0)
        self._spread = (members - self._centre).square().sum(1).mean().sqrt().clamp(min=1e-12)
        members = self._standard(members)
        shrinkage = torch.tensor(tuning.shrinkage / size + 1 / count)
        self._to_directions = _whitener(members.T @ members / count, shrinkage)
        self._directions = self._directions_of(members)

        # Nyström's approximation of a Gaussian kernel, which is exact for a small set.
        self._landmarks = members[torch.linspace(0, count - 1, min(count, _MOST_LANDMARKS)).long()]
        basis = _whitener(self._kernel(self._landmarks), torch.tensor(1e-3))
        mapped = self._kernel(members) @ basis
        mean = mapped.mean(0)
        gram = (mapped - mean).T @ (mapped - mean)
        whitener = _whitener(gram, tuning.ridge * gram.trace() / count)
        self._to_regressors, self._regressor_mean = basis @ whitener, mean @ whitener
        self._regressors = (mapped - mean) @ whitener
        self._leverage = (self._regressors.square().sum(1, keepdim=True) + 1 / count).clamp(max=0.999)

    def _standard(self, features: Tensor) -> Tensor:
        return (features - self._centre) / self._spread

    def _directions_of(self, standard: Tensor) -> Tensor:
        # The added coordinate keeps distances from the centre apart when there are few others.
        return F.normalize(F.pad(standard @ self._to_directions, (0, 1), value=1.0))

    def _kernel(self, standard: Tensor) -> Tensor:
        return (-torch.cdist(standard, self._landmarks).square() / 2).exp()

    def similarities(self, memberships: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        """The cosine between each member and the mean of each class's other members."""
        sums, own = memberships.T @ self._directions, memberships[rows]
        products = self._directions[rows] @ sums.T - own
        return products / (sums.square().sum(1) - 2 * own * products - own.square()).clamp(min=1e-4).sqrt()

    def of_members(self, memberships: Tensor, rows: Tensor | slice = _ALL) -> Tensor:
        """Each member's own row is taken out again, exactly."""
        targets, leverage = _targets(memberships), self._leverage[rows]
        fitted = self._regressors[rows] @ (self._regressors.T @ targets)
        return _centred(self.similarities(memberships, rows), (fitted - leverage * targets[rows]) / (1 - leverage))

    def of_others(self, memberships: Tensor, parts: Iterable[Tensor]) -> Iterator[Tensor]:
        means = F.normalize(memberships.T @ self._directions)
        weights = self._regressors.T @ _targets(memberships)
        for standard in map(self._standard, parts):
            regressors = self._kernel(standard) @ self._to_regressors - self._regressor_mean
            yield _centred(self._directions_of(standard) @ means.T, regressors @ weights)


def _targets(memberships: Tensor) -> Tensor:
    return memberships - memberships.sum(1, keepdim=True) * F.normalize(memberships.sum(0), p=1, dim=0)


def _centred(*opinions: Tensor) -> Tensor:
    stacked = torch.stack(opinions)
    return stacked - stacked.mean(-1, keepdim=True)
