"""The adaptive rule without one mechanism at a time."""

import statistics
from dataclasses import replace
from pathlib import Path
from typing import Any

import tyro

from benchmarks.small_cases import train_case
from cores_star.methods.adaptive.rule import adaptive_rule
from cores_star.methods.adaptive.tuning import TUNING
from cores_star.methods.registry import RULES, Entry

# Changes to the rule's table, or flags.
REMOVALS: dict[str, dict[str, Any]] = {
    "nothing": {},
    "regulariser": {"beta": 0.0},
    "averaging": {"novelty": (1.0, 1.0), "review_novelty": 1.0},
    "frequencies": {"frequencies": False},
    "soft-weights": {"soft_weights": False},
    "spared-quarter": {"spared_share": 0.0},
    "class-means": {"equal_say_at": 1e-30},
    "lookalikes": {"resemblance": (2, 3)},
    "class-prior": {"imbalance": (100, 101)},
    "cooling": {"widest_margin": 1e30},
    "reviews": {"consistency.reviews": 0},
    "consistency": {"method": "clean-only"},
    "sharpening": {"sharpening_power": 1e30},
    "label-evidence": {"label_evidence": False},
    "borrowing": {"augment.cached_images": 10**9},
}


def _cell(runs: list[dict[str, Any]]) -> str:
    accuracy = f"{100 * statistics.mean(metrics['test_accuracy'] for metrics in runs):.1f}"
    f1 = statistics.mean(metrics["detection"]["f1"] for metrics in runs)
    return f"{accuracy}, {f1:.2f}" if runs[0]["noise_rate"] else accuracy


def main(
    labels: Path,
    root: str | None = None,
    cases: tuple[str, ...] = ("digits", "human-5000", "pair-5000", "tail-10-symmetric"),
    without: tuple[str, ...] = tuple(REMOVALS),
    seeds: tuple[int, ...] = (0,),
    threads: int | None = None,
) -> None:
    """`labels` is the folder of the label files. Each cell is the accuracy in per cent, then the wrong-label F1."""
    print(f"| Without | {' | '.join(cases)} |\n" + "|---" * (len(cases) + 1) + "|")
    for name in without:
        numbers = {key: value for key, value in REMOVALS[name].items() if hasattr(TUNING, key)}
        RULES["ablated"] = Entry(name, adaptive_rule(replace(TUNING, **numbers)))
        flags = {key: value for key, value in REMOVALS[name].items() if key not in numbers}
        runs = [flags | {"sieve.rule": "ablated", "seed": seed, "threads": threads} for seed in seeds]
        cells = [_cell([train_case(case, labels, root, chosen) for chosen in runs]) for case in cases]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
