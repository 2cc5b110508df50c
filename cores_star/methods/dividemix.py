"""DivideMix: Li, Socher and Hoi, ICLR 2020. Each of two networks divides the data for the other's MixMatch training."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from sklearn.mixture import GaussianMixture
from torch import Tensor, nn

from cores_star.engine.batching import cut, cycled
from cores_star.engine.evaluation import per_image
from cores_star.engine.objective import Epoch, Loss, Samples, View
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.cores.losses import cross_entropy
from cores_star.methods.mixup import Mixup
from cores_star.models.pair import Pair

_TEMPERATURE, _ALPHA, _UNLABELLED_WEIGHT, _RAMP_EPOCHS = 0.5, 4.0, 25.0, 16
# In epochs of cross-entropy. MixMatch takes half the images, each with four views trained and six guessed, twice.
_WARM_UP_COST, _MIXMATCH_COST = 2, 7


def clean_probability(losses: Tensor) -> Tensor:
    """The posterior of the component with the lower mean, in a mixture of two Gaussians."""
    scaled = ((losses - losses.min()) / (losses.max() - losses.min()).clamp(min=1e-12))[:, None].numpy()
    mixture = GaussianMixture(2, reg_covar=5e-4, random_state=0).fit(scaled)
    return torch.from_numpy(mixture.predict_proba(scaled)[:, mixture.means_.argmin()]).float()


def sharpened(probabilities: Tensor) -> Tensor:
    return F.normalize(probabilities ** (1 / _TEMPERATURE), p=1)


def mixmatch_loss(logits: Tensor, targets: Tensor, labelled: int, weight: float) -> Tensor:
    """`L_x + lambda_u * L_u + L_reg`, for a mixed batch whose first rows are the labelled ones."""
    predicted = logits.softmax(1)
    fit = F.cross_entropy(logits[:labelled], targets[:labelled])
    guess = F.mse_loss(
        predicted[labelled:], targets[labelled:]
    )  # a mean over classes too, as the authors' lambda_u expects
    uniform = -(predicted.mean(0) * logits.shape[1]).clamp(min=1e-12).log().mean()
    return fit + weight * guess + uniform


@dataclass(frozen=True, kw_only=True)
class _Epoch(Epoch):
    trust: Tensor
    """[2, images]: the clean probabilities that each network is given by the other."""


class DivideMix(Supervised):
    """After the warm-up a batch holds, for each network, labelled and unlabelled rows."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.warm_up = min(max(round(self.epochs / 4 / _WARM_UP_COST), 1), 10)
        self.epochs = self.warm_up + max(round((self.epochs - _WARM_UP_COST * self.warm_up) / _MIXMATCH_COST), 1)
        self.ramp = min(_RAMP_EPOCHS, (self.epochs - self.warm_up) / 2)  # a short run must reach the full weight too
        self.trust = torch.ones(2, len(self.labels))

    def begin_epoch(self, number: int, generator: torch.Generator) -> Epoch:
        if number < self.warm_up:
            return super().begin_epoch(number, generator)
        size = max(self.plan.sieve.batch_size // 4, 2)  # four views a row make a whole batch
        count = size * max(len(self.labelled) // 2 // size, 1)
        parts = [
            (chosen.nonzero()[:, 0] if chosen.any() else self.labelled)
            for trust in self.trust
            for chosen in (trust > 0.5, trust <= 0.5)
        ]
        batches = zip(*(cut(cycled(rows, count, generator), size, generator) for rows in parts), strict=True)
        return _Epoch(number=number, batches=list(batches), trust=self.trust.to(self.device))

    def views_of(self, part: int) -> tuple[View, ...]:
        """Two weak ones, as in its paper. A weak view uses the first three draws only, so later ones make another."""
        return self.views.weak, lambda index, draws: self.views.weak(index, draws.roll(-3, 1))

    def loss(self, network: nn.Module, batch: tuple[Samples, ...], epoch: Epoch) -> Loss:
        if not isinstance(epoch, _Epoch):
            index, shares = batch[0].indices, batch[0].shares
            both = network((batch[0].views[0],) * 2)
            return Loss(torch.stack([cross_entropy(logits, self.labels[index]) * shares for logits in both]).sum(), {})
        views = [torch.cat(samples.views) for samples in batch]
        with torch.no_grad():
            seen = network(tuple(torch.cat([views[2 * own], views[1], views[3]]) for own in (0, 1)))
        sizes = [len(views[0]), len(views[1]), len(views[3])]
        means = [[part.softmax(1).unflatten(0, (2, -1)).mean(0) for part in logits.split(sizes)] for logits in seen]
        inputs, targets = [], []
        for own in (0, 1):
            index = batch[2 * own].indices
            given = F.one_hot(self.labels[index].clamp(min=0), self.session.classes).float()
            refined = sharpened(means[own][0].lerp(given, epoch.trust[own, index, None]))
            guessed = sharpened((means[0][1 + own] + means[1][1 + own]) / 2)
            both = torch.cat(views[2 * own : 2 * own + 2])
            mix = Mixup(len(both), _ALPHA)
            inputs.append(mix(both))
            targets.append(mix(torch.cat([refined, refined, guessed, guessed])))
        weight = _UNLABELLED_WEIGHT * min((epoch.number - self.warm_up + 0.5) / self.ramp, 1)
        losses = [mixmatch_loss(*pair, sizes[0], weight) for pair in zip(network(tuple(inputs)), targets, strict=True)]
        return Loss(torch.stack(losses).sum() * batch[0].shares.sum(), {})

    def end_epoch(self, network: nn.Module, epoch: Epoch) -> dict[str, float]:
        if self.warm_up <= epoch.number + 1 < self.epochs:
            self.trust = torch.zeros_like(self.trust)
            for own, peer in enumerate(reversed(list(network.children()))):
                self.trust[own, self.labelled] = clean_probability(self._losses(peer))
        return {}

    def _losses(self, network: nn.Module) -> Tensor:
        def losses(inputs: Tensor, rows: Tensor) -> Tensor:
            return cross_entropy(network(inputs), self.labels[rows])

        return per_image(losses, self.views, self.session.runtime, self.labelled)

    def state(self) -> dict[str, Tensor]:
        return {"trust": self.trust}


def fit(session: Session) -> LabelPosterior:
    session.fit(DivideMix(session), network=Pair(session.network, session.inputs.fresh_weights()))
    return session.judge()
