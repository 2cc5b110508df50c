"""A confusion matrix as a picture."""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from cores_star.common.files import atomic_write

_MOST_NAMED, _MOST_COUNTED = 100, 25


def plot_confusion(path: Path, confusion: np.ndarray, names: list[str]) -> None:
    side = min(4 + 0.25 * len(names), 18)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes, shares = figure.subplots(), confusion / confusion.sum(1, keepdims=True).clip(min=1)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the label's images", shrink=0.6)
    axes.set(xlabel="predicted", ylabel="label")
    if len(names) <= _MOST_NAMED:
        short = [name[:30] for name in names]
        axes.set_xticks(range(len(names)), short, rotation=90, parse_math=False, fontsize=8)
        axes.set_yticks(range(len(names)), short, parse_math=False, fontsize=8)
    for row, column in zip(*confusion.nonzero(), strict=True) if len(names) <= _MOST_COUNTED else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, confusion[row, column], ha="center", va="center", color=colour, fontsize=8)
    with atomic_write(path) as file, warnings.catch_warnings(action="ignore"):  # the font may lack a name's letters
        figure.savefig(file, format="png", dpi=100)
