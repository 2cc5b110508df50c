"""A linear head, with its penalty and its treatment of rare classes chosen by cross-validation on the soft labels.

The folds keep copies and groups together. Every head is a logistic regression that is solved by L-BFGS.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.console import progress
from cores_star.labels.groups import assign_folds
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.soft_labels import dense_soft_labels, hedged_labels
from cores_star.store.stacks import Stack

MOST_CROSS_VALIDATED = 100_000  # a head cannot learn more images by heart
_ENOUGH_SCORED = 3000
_STRENGTHS = (1000, 300, 100, 30, 10, 3)  # the penalty times the number of images
_USUAL_STRENGTH = 100
_TEMPERATURES = np.geomspace(0.1, 3, 12).tolist()
_BALANCES = (0.0, 0.25, 0.5, 0.75, 1.0)
_BALANCE_COST = 0.003  # of accuracy
_STEPS, _FINAL_STEPS = 15, 40  # a fold's head goes on from the last penalty's, and the final one from nothing
_BIAS_SCALE, _MOST_CELLS = 5.0, 2**21


@dataclass(frozen=True, kw_only=True)
class HeadChoice:
    penalty: float
    balance: float = 0.0
    """How much of the classes' log frequencies is taken off the logits."""
    shift: Tensor
    """That, for each class."""
    heads: dict[int, tuple[Tensor, Tensor]]
    """The weights and biases of the heads that have not seen a fold."""
    folds: Tensor

    def logits(self, fold: int, features: Stack, rows: Tensor) -> Tensor:
        """By the head that has not seen that fold, and without the shift."""
        return F.linear(_normalised(features, rows), *self.heads[fold])


def _normalised(features: Stack, rows: Tensor) -> Tensor:
    return F.layer_norm(torch.as_tensor(features[rows.numpy()]), features.shape[1:])


class _Regression:
    """Logistic regression on soft labels. `inputs` gives the features of some rows, which need not fit in memory."""

    def __init__(self, inputs: Callable[[slice], Tensor], classes: Tensor, taught: Tensor, count: int) -> None:
        self.inputs, self.classes, self.taught = inputs, classes, taught
        self.weights = torch.zeros(inputs(slice(1)).shape[1], count)

    def solve(self, penalty: float, steps: int = _STEPS) -> float:
        """Goes on from the weights that it has. Returns the loss."""
        count, total = self.weights.shape[1], self.taught.sum().clamp(min=1e-6)
        penalties = F.pad(torch.full((len(self.weights) - 1, 1), penalty), (0, 0, 0, 1))  # none for the bias
        sample = self.inputs(slice(None, None, 1 + len(self.classes) // MOST_CROSS_VALIDATED))
        size = max(_MOST_CELLS // max(count, len(self.weights) // 8), 1)
        scales = (sample.square().mean(0)[:, None] / (3 * count) + penalty).rsqrt()  # for like curvatures
        free = (self.weights / scales).requires_grad_()

        def loss() -> Tensor:
            weights = free.detach() * scales
            value, gradient = (penalties * weights.square()).sum() / 2, penalties * weights
            for start in range(0, len(self.classes), size):
                part = slice(start, start + size)
                inputs, classes, taught = self.inputs(part), self.classes[part], self.taught[part] / total
                log_predicted = (inputs @ weights).log_softmax(1)
                value -= (log_predicted.gather(1, classes) * taught).sum()
                errors = (log_predicted.exp_() * taught.sum(1, keepdim=True)).scatter_add_(1, classes, -taught)
                gradient += inputs.T @ errors
            free.grad = gradient * scales
            return value

        torch.optim.LBFGS([free], max_iter=steps, tolerance_change=1e-5, line_search_fn="strong_wolfe").step(loss)
        self.weights = free.detach() * scales
        return float(loss())


def _with_bias(features: Stack, rows: Tensor) -> Tensor:
    return F.pad(_normalised(features, rows), (0, 1), value=_BIAS_SCALE)


def _layer(weights: Tensor) -> tuple[Tensor, Tensor]:
    """A regression's weights, as a linear layer's weight and bias."""
    return weights[:-1].T, _BIAS_SCALE * weights[-1]


def solve_head(features: Stack, posterior: LabelPosterior, choice: HeadChoice) -> tuple[dict[str, Tensor], float]:
    """The head's weights and its loss, on the soft labels of all images, unlabelled ones included."""
    rows = torch.arange(len(features))
    whole = _with_bias(features, rows) if len(rows) <= MOST_CROSS_VALIDATED else None

    def inputs(part: slice) -> Tensor:
        return _with_bias(features, rows[part]) if whole is None else whole[part]

    regression = _Regression(inputs, *hedged_labels(posterior), len(choice.shift))
    loss = regression.solve(choice.penalty, _FINAL_STEPS)
    return dict(zip(("weight", "bias"), _layer(regression.weights), strict=True)), loss


def choose_head(features: Stack, posterior: LabelPosterior, count: int, *, all_folds: bool = False) -> HeadChoice:
    """`count` is the number of classes."""
    rows = torch.from_numpy(posterior.labelled.nonzero()[0])
    # Splits from before version 3, and other rules, have no folds.
    numbers = (
        assign_folds(np.arange(len(posterior.labels)), posterior.labels) if posterior.folds is None else posterior.folds
    )
    fold_of = torch.from_numpy(np.where(posterior.labelled, numbers, -1))
    if len(rows) > MOST_CROSS_VALIDATED:
        return HeadChoice(penalty=_USUAL_STRENGTH / len(rows), shift=torch.zeros(count), heads={}, folds=fold_of)

    inputs = _with_bias(features, rows)
    classes, taught = (part[rows] for part in hedged_labels(posterior))
    held = {number: fold_of[rows] == number for number in fold_of[rows].unique().tolist()}
    folds = {n: _Regression(inputs.__getitem__, classes, taught * ~own[:, None], count) for n, own in held.items()}
    searched = dict(list(folds.items())[: math.ceil(_ENOUGH_SCORED * len(folds) / len(rows))])
    scored = torch.cat([rows[held[number]] for number in searched])
    truth = dense_soft_labels(posterior, scored, count)

    best = math.inf
    for strength in progress(_STRENGTHS, "Choosing the head", len(_STRENGTHS), "try"):
        for fold in searched.values():
            fold.solve(strength / len(rows))
        found = torch.cat([inputs[held[number]] @ fold.weights for number, fold in searched.items()])
        error, found_temperature = least_brier(found, truth)
        if error >= best:
            break
        best, penalty, logits, temperature = error, strength / len(rows), found, found_temperature
        solved = {number: fold.weights for number, fold in searched.items()}
    for number in folds.keys() - solved.keys() if all_folds else ():
        for _ in range(2):  # from nothing, since the other heads have seen this fold
            folds[number].solve(penalty)
        solved[number] = folds[number].weights

    log_sizes = (classes.flatten().bincount(taught.flatten(), count) + 1).log().float()
    full_shift = temperature * (log_sizes.mean() - log_sizes)
    balance = _balance(logits, full_shift, truth)
    heads = {number: _layer(weights) for number, weights in sorted(solved.items())}
    return HeadChoice(penalty=penalty, balance=balance, shift=balance * full_shift, heads=heads, folds=fold_of)


def least_brier(logits: Tensor, truth: Tensor, temperatures: list[float] = _TEMPERATURES) -> tuple[float, float]:
    """With its temperature. It follows accuracy more closely than the log loss, and is steadier than accuracy."""
    return min((float(((logits / value).softmax(1) - truth).square().sum(1).mean()), value) for value in temperatures)


def _balance(logits: Tensor, full_shift: Tensor, truth: Tensor) -> float:
    """The one with the best balanced accuracy, of those that cost next to no accuracy."""
    sizes, figures = truth.sum(0), {}
    for balance in _BALANCES:
        predicted = (logits + balance * full_shift).argmax(1)
        hits = predicted.bincount(truth.gather(1, predicted[:, None])[:, 0], len(sizes))
        figures[balance] = float(hits.sum()) / len(truth), float((hits / (sizes + 1)).mean())
    least = figures[0.0][0] - _BALANCE_COST
    return max(
        (balance for balance in figures if figures[balance][0] >= least), key=lambda balance: figures[balance][1]
    )
