"""The adaptive rule without one mechanism at a time. Most have no flag, so they are patched out here."""

import statistics
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tyro
from torch import Tensor

from benchmarks.small_cases import train_case
from cores_star.objectives.sieving import AdaptiveSieve
from cores_star.settings.flat import Settings

_BASE, _SIEVING, _CONSISTENCY = (f"cores_star.objectives.{name}" for name in ("base", "sieving", "consistency"))
_soft_visit = AdaptiveSieve._visit


def _hard_visit(*arguments: Any) -> tuple[Tensor, Tensor]:
    logits, keep = _soft_visit(*arguments)
    return logits, keep.round()


@dataclass(frozen=True)
class Removal:
    flags: Settings = field(default_factory=dict)
    patches: dict[str, Any] = field(default_factory=dict)


REMOVALS = {
    "nothing": Removal(),
    "regulariser": Removal({"sieve.beta": 0.0}),
    "averaging": Removal(patches={f"{_SIEVING}._NOVELTY_RANGE": (1.0, 1.0), f"{_CONSISTENCY}._REVIEW_NOVELTY": 1.0}),
    "frequencies": Removal(
        patches={
            f"{_BASE}.LabelledObjective.log_frequencies": lambda self, _: torch.zeros(self.classes).to(self.device)
        }
    ),
    "soft-weights": Removal(patches={f"{_SIEVING}.AdaptiveSieve._visit": _hard_visit}),
    "spared-quarter": Removal(patches={f"{_SIEVING}.least_suspect": lambda wrong, *_: torch.zeros_like(wrong)}),
    "class-means": Removal(patches={f"{_BASE}.ClassMeans.blend": lambda self, logits, labels: logits}),
    "lookalikes": Removal(patches={"cores_star.verdict.allow_for_lookalikes": lambda model, *_: model}),
    "class-prior": Removal(patches={"cores_star.posterior._prior": lambda sizes: torch.ones_like(sizes) / len(sizes)}),
    "cooling": Removal(patches={f"{_CONSISTENCY}.cool_head": lambda *_: 1.0}),
    "reviews": Removal({"consistency.reviews": 0}),
    "consistency": Removal({"method": "clean-only"}),
    "sharpening": Removal(patches={f"{_CONSISTENCY}.sharpened": lambda logits: logits}),
    "label-evidence": Removal(patches={f"{_CONSISTENCY}.Consistency._label_evidence": lambda *_: 0}),
    "borrowing": Removal({"augment.cached_images": 10**9}),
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
        removal = REMOVALS[name]
        with ExitStack() as stack:
            for target, replacement in removal.patches.items():
                stack.enter_context(patch(target, replacement))
            flags = [removal.flags | {"seed": seed, "threads": threads} for seed in seeds]
            cells = [_cell([train_case(case, labels, root, chosen) for chosen in flags]) for case in cases]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
