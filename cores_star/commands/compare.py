"""Methods by seeds on the same data and compute. Every run resumes, so a comparison does too."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from cores_star.common.console import say
from cores_star.common.files import atomic_write, write_bytes
from cores_star.data.loading import load_data
from cores_star.engine.runtime import on_its_own
from cores_star.methods.base import equal_compute_epochs
from cores_star.methods.registry import METHODS
from cores_star.run.pipeline import run
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings
from cores_star.store.run_folder import RunFolder

Results = dict[str, list[dict[str, Any]]]


def compare(
    recipe: Settings, flags: Settings, config_file: Path | None, methods: Sequence[str], seeds: Sequence[int], out: Path
) -> None:
    """Under a launcher, each process takes runs of its own, which gains more than sharing every step would."""
    runs = {(method, seed): RunFolder(out / f"{method}-seed{seed}") for seed in seeds for method in methods}
    with on_its_own() as (rank, processes):
        for method, seed in list(runs)[rank::processes]:
            folder, settings = runs[method, seed].path, flags | {"method": method, "seed": seed}
            if METHODS[method].stages == 1:  # stage one alone gets the epochs of both
                settings["sieve.epochs"] = _epochs_of_both(
                    resolve_run(recipe, settings, config_file, None, False, check_unused=False)
                )
            say(f"\n{method}, seed {seed}")
            run(resolve_run(recipe, settings, config_file, folder, True, check_unused=False), folder, resume=True)
        if all(folder.metrics.exists() for folder in runs.values()):  # the last process to finish finds them all
            metrics = {key: json.loads(folder.metrics.read_bytes()) for key, folder in runs.items()}
            _report({method: [metrics[method, seed] for seed in seeds] for method in methods}, seeds, out)


def _report(results: Results, seeds: Sequence[int], out: Path) -> None:
    table = _table(results, seeds)
    _write(out, results, table)
    say(f"\n{table}\nWrote {out / 'comparison.md'} and {out / 'comparison.png'}")


def _epochs_of_both(config: Config) -> int:
    data = load_data(config)
    plan = make_plan(config, int(data.labelled.sum()), data.classes, int((~data.labelled).sum()))
    return equal_compute_epochs(plan)


def _percentages(runs: list[dict[str, Any]]) -> dict[str, list[float]]:
    """The figures that these runs have, by heading."""
    columns = {
        "Test accuracy (%)": [metrics["test_accuracy"] for metrics in runs],
        "Validation accuracy, noisy labels (%)": [metrics.get("validation_accuracy") for metrics in runs],
        "Wrong-label F1 (%)": [metrics["detection"]["f1"] if metrics.get("noise_rate") else None for metrics in runs],
        "Flagged (%)": [metrics["flagged_share"] for metrics in runs],
    }
    return {heading: [100 * value for value in values] for heading, values in columns.items() if None not in values}


def mean_and_spread(values: list[float]) -> str:
    return f"{statistics.mean(values):.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


def _table(results: Results, seeds: Sequence[int]) -> str:
    headings = ["Method", *_percentages(next(iter(results.values()))), "Seconds"]
    rows = [headings, ["---"] * len(headings)]
    for method, runs in results.items():
        columns = [*_percentages(runs).values(), [metrics["seconds"] for metrics in runs]]
        rows.append([f"`{method}`", *map(mean_and_spread, columns)])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{table}\nMean ± standard deviation over seeds {', '.join(map(str, seeds))}.\n"


def _write(out: Path, results: Results, table: str) -> None:
    write_bytes(out / "comparison.md", table.encode())
    columns = {method: _percentages(runs) for method, runs in results.items()}
    headings = list(next(iter(columns.values())))
    figure = Figure(figsize=(3.6 * len(headings), 1.3 + 0.4 * len(results)), layout="constrained")
    for axes, heading in zip(figure.subplots(1, len(headings), sharey=True, squeeze=False)[0], headings, strict=True):
        for method, figures in columns.items():
            axes.barh(method, statistics.mean(figures[heading]), color="#b9d2ea")
            axes.plot(figures[heading], [method] * len(figures[heading]), "o", color="#2f6fb0", markersize=4)
        axes.set_xlabel(heading)
        axes.yaxis.set_inverted(True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("Bars: means. Dots: seeds.", fontsize=10)
    with atomic_write(out / "comparison.png") as file:
        figure.savefig(file, format="png", dpi=130)
