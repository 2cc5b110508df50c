"""Accuracy against compute, for the methods of `from_scratch`."""

from pathlib import Path

from matplotlib.figure import Figure


def plot_budgets(accuracies: dict[str, dict[int, float]], title: str, path: Path) -> None:
    """`accuracies` are by method, and then by star's epochs in stage two."""
    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    axes = figure.subplots()
    for method, found in accuracies.items():
        budgets = sorted(found)
        axes.plot(budgets, [100 * found[budget] for budget in budgets], "o-", label=method)
    axes.set(xscale="log", xlabel="Compute of stage two, in epochs of star", ylabel="Test accuracy (%)", title=title)
    axes.set_xticks(budgets, map(str, budgets))
    axes.minorticks_off()
    axes.legend()
    figure.savefig(path, dpi=110)
