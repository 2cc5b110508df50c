"""Fitting the noise model to out-of-fold class scores, by the labels' likelihood and some priors."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from cores_star.noise_model.likelihood import Geometry, NoiseModel, Terms
from cores_star.noise_model.members import Members
from cores_star.noise_model.separation import separation
from cores_star.noise_model.tuning import Tuning

_STEPS, _SETTLED_NATS, _HOPELESS_LOSS = 25, 0.02, 1e6
_MOST_HISTORY = 2**24  # the search remembers its steps, each with a number for every pair of classes
# A sample is fitted. More images would outweigh the priors, and pass off the classifiers' own faults as noise.
_MOST_FITTED, _MOST_CELLS, _FEWEST_A_CLASS = 10_000, 2**20, 10
_RATE_DEVIATION, _WEIGHT_DEVIATION, _LOG_WEIGHT_DEVIATION = 1.5, 2.0, 3.0
_DEGREES_OF_FREEDOM = 3
_LARGEST_SHIFT = 10  # of the log odds
_ROOT_BY_CHANCE = 0.5  # the deviation of a count's square root


class NoiseFit:
    """The evidence of one round: out-of-fold `scores`, and each fold's geometry."""

    def __init__(self, scores: Tensor, members: Members, geometries: dict[int, Geometry], tuning: Tuning) -> None:
        _, images, self.classes = scores.shape
        self.tuning = tuning
        self.log_label_counts = (members.labels.bincount(members.weights, self.classes) + 1).log().float()
        most = max(min(_MOST_FITTED, _MOST_CELLS // self.classes), _FEWEST_A_CLASS * self.classes)
        sample = torch.randperm(images, generator=torch.Generator().manual_seed(0))[:most]
        self.images, self.counts = len(sample), members.labels[sample].bincount(members.weights[sample], self.classes)

        # [folds, images], with shorter folds filled up by rows of no weight.
        by_fold = [sample[members.own_folds[sample] == fold] for fold in geometries]
        rows = pad_sequence(by_fold, batch_first=True, padding_value=-1)
        self.labels, self.weights = members.labels[rows], members.weights[rows] * (rows >= 0)
        seen = [geometry.standard(scores[:, own]) for geometry, own in zip(geometries.values(), rows, strict=True)]
        self.standard, self.looks = (torch.stack(parts) for parts in zip(*seen, strict=True))
        resemblances = torch.stack([geometry.resemblance for geometry in geometries.values()])
        self.geometry = replace(next(iter(geometries.values())), resemblance=resemblances)
        self.leads, self.least_lead = separation(self.standard.transpose(0, 1)[:, rows >= 0])

    def start(self, log_weight: float, rate: float) -> Terms:
        """A label on many images that look like other classes attracts mistakes, and overstates its class."""
        agrees = self.looks.argmax(-1) == self.labels
        agreed = self.labels.flatten().bincount((self.weights * agrees).flatten(), self.classes)
        strays, offsets = (self.counts - agreed + 1).log(), ((agreed + 1) / (self.counts + 1)).log()
        return Terms(
            log_weights=torch.full((len(self.leads),), log_weight),
            class_weights=torch.zeros_like(self.leads),
            offsets=offsets - offsets.median(),
            rate=torch.tensor(rate),
            by_class=torch.zeros(self.classes),
            by_label=strays - strays.median(),
            by_pair=torch.zeros(self.classes, self.classes),
            ambiguity=torch.tensor(0.9),
        )

    def model(self, terms: Terms, geometry: Geometry) -> NoiseModel:
        return NoiseModel(geometry=geometry, terms=terms, log_label_counts=self.log_label_counts, tuning=self.tuning)

    def _joint(self, terms: Terms) -> Tensor:
        return self.model(terms, self.geometry).joint(self.standard, self.looks, self.labels)

    def loss(self, terms: Terms) -> Tensor:
        """In nats."""
        joint = self._joint(terms)
        likelihoods = joint.sum(-1) + 1e-12
        misfit = -(self.weights * likelihoods.log()).sum()  # -sum log P(label | image)
        # Where mistakes run between lookalikes, the labels would be as likely if one class swallowed the other.
        sizes = torch.einsum("fik,fi->k", joint, self.weights / likelihoods)
        steps = F.softshrink((sizes + 1).sqrt() - (self.counts + 1).sqrt(), _ROOT_BY_CHANCE)
        drift = self.tuning.size_prior * terms.ambiguity * steps.square().sum()
        # The labels cannot tell ambiguous mistakes from the classifiers' doubt, so this prior grows with the images.
        ambiguity = self.tuning.tilt_prior * (1 - terms.ambiguity).square()
        shortfall = (self.least_lead - (terms.weights * self.leads).sum()).relu() / (1 + self.least_lead)
        priors = self._priors(terms) + self._occam(terms) + self.images * (ambiguity + shortfall.square())
        return misfit + drift + priors

    def _priors(self, terms: Terms) -> Tensor:
        normal = [
            terms.log_weights.exp() / _WEIGHT_DEVIATION,
            terms.log_weights / _LOG_WEIGHT_DEVIATION,  # a weight that had fallen to 0 could never rise again
            terms.class_weights / self.tuning.spread,
            terms.offsets,
            terms.rate / _RATE_DEVIATION,
        ]
        # Student's t: most classes and pairs are alike, but a few may be confused all the time.
        heavy = [part / self.tuning.spread for part in (terms.by_class, terms.by_label, terms.by_pair)]
        student = (_DEGREES_OF_FREEDOM + 1) * (_flat(heavy).square() / _DEGREES_OF_FREEDOM).log1p().sum()
        return (_flat(normal).square().sum() + student) / 2

    def _occam(self, terms: Terms) -> Tensor:
        """What those terms gain by fitting chance, by Laplace's approximation. Left in, it would pass for noise."""
        geometry = replace(self.geometry, resemblance=self.geometry.resemblance[0])
        transition = self.model(terms, geometry).typical_log_odds().softmax(1)
        mistakes = self.counts[:, None] * transition * (1 - torch.eye(self.classes))
        of_pairs, of_classes = _information(mistakes), _information(mistakes.sum(1))
        variance = self.tuning.spread**2 * _DEGREES_OF_FREEDOM / (_DEGREES_OF_FREEDOM + 1)
        return (variance * _flat([of_pairs, of_pairs.sum(0), of_classes])).log1p().sum() / 2

    def search(self, start: Terms, *, fixed: str | None = None, steps: int = _STEPS) -> Terms:
        # These factors give all terms a like curvature, which speeds the search and leaves its goal alone.
        root = math.sqrt(self.classes)
        factors = {"log_weights": 2, "class_weights": root / 3, "offsets": root, "rate": 2, "ambiguity": 4}
        factors |= {"by_class": root / 3, "by_label": root / 3, "by_pair": self.classes / 3}
        unbounded = vars(start) | {"ambiguity": start.ambiguity.logit(1e-2)}
        free = {name: (unbounded[name] / factor).requires_grad_() for name, factor in factors.items() if name != fixed}

        def terms() -> Terms:
            found = {name: value * factors[name] for name, value in free.items()}
            if "ambiguity" in found:
                found["ambiguity"] = found["ambiguity"].sigmoid()
            return replace(start, **found)

        def mean_loss() -> Tensor:
            optimiser.zero_grad()
            value = self.loss(terms()) / self.images
            if not value.isfinite():  # a trial step has overflowed, and NaN would not turn the search back
                return torch.tensor(_HOPELESS_LOSS)
            value.backward()
            return value.detach()

        history = min(max(_MOST_HISTORY // self.classes**2, 2), steps)
        optimiser = torch.optim.LBFGS(
            free.values(),
            max_iter=steps,
            tolerance_change=_SETTLED_NATS / self.images,
            history_size=history,
            line_search_fn="strong_wolfe",
        )
        optimiser.step(mean_loss)
        with torch.no_grad():
            return terms()

    def wrong_share(self, terms: Terms) -> float:
        joint = self._joint(terms) + 1e-37
        right = joint.gather(-1, self.labels[..., None])[..., 0] / joint.sum(-1)
        return float((self.weights * (1 - right)).sum() / self.weights.sum())


def rate_refitted(noise: NoiseModel, scores: Tensor, labels: Tensor) -> NoiseModel:
    """The same kinds of mistake, at the rate that makes further labels likeliest. Few labels leave it near the old."""
    standard, looks = noise.geometry.standard(scores)

    def shifted(shift: float) -> NoiseModel:
        return replace(noise, terms=replace(noise.terms, rate=noise.terms.rate + float(shift)))

    def loss(shift: float) -> float:
        likelihoods = shifted(shift).joint(standard, looks, labels).sum(-1) + 1e-12
        return (shift / _RATE_DEVIATION) ** 2 / 2 - float(likelihoods.double().log().sum())

    return shifted(minimize_scalar(loss, bounds=(-_LARGEST_SHIFT, _LARGEST_SHIFT), options={"xatol": 0.01}).x)


def _flat(parts: list[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


def _information(counts: Tensor) -> Tensor:
    """Fisher's, on each count's log share of its row. One that holds all of the row has nothing left to fit."""
    return counts * (1 - F.normalize(counts, p=1, dim=-1))
