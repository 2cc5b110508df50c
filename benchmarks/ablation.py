"""The adaptive rule with one mechanism or number changed at a time. Finished figures are kept, so it resumes."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import tyro

from benchmarks.frozen_cases import Case, Sources
from benchmarks.frozen_runs import Figures, detection, ours
from benchmarks.pretrained import kept_runs, means
from benchmarks.sessions import silence
from cores_star.cli.process import tune_process
from cores_star.noise_model.fitted_rule import fit_rule
from cores_star.noise_model.tuning import TUNING

# Changes to the rule's numbers, which are scored by its posterior alone.
NUMBERS: dict[str, dict[str, float]] = {
    "nothing": {},
    "heavy ridge": {"ridge": 100.0},
    "no distrust": {"distrust": 0.0},
    "no saturation": {"saturation": 1000.0},
    "no image tilt": {"image_tilt": 0.0},
    "no class tilt": {"class_tilt": 0.0},
    "free tilt": {"tilt_prior": 0.0},
    "fixed tilt": {"tilt_prior": 10.0},
    "free sizes": {"size_prior": 0.0},
    "no allowance for few images": {"few_images": 0.0},
    "free pairs": {"spread": 5.0},
}
# Changes to the run, which are scored by its accuracy.
FLAGS: dict[str, dict[str, Any]] = {"star": {}, "clean-only": {"method": "clean-only"}}
_CASES = (
    "cifar10/aggregate/5000",
    "cifar100/human/1000",
    "cifar100/human/few",
    "cifar100/original/1000",
    "cifar10/random10/3000",
    "cifar100/pair/5000",
)


def _measure(case: Case, seed: int, change: str) -> Figures:
    if change in FLAGS:
        return ours(case, FLAGS[change] | {"seed": seed})
    with silence():
        rule = fit_rule(case.features, case.labels, case.classes, tuning=replace(TUNING, **NUMBERS[change]))
    return detection(case, rule.posterior)


def _cell(figures: Figures) -> str:
    if "accuracy" in figures:
        return f"{100 * figures['accuracy']:.1f}"
    return f"{100 * figures['f1']:.1f}" if "f1" in figures else f"{figures['flagged']:.1%} flagged"


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = _CASES,
    changes: tuple[str, ...] = tuple(NUMBERS),
    seeds: tuple[int, ...] = (0,),
    threads: int = 1,
    out: Path = Path("runs/ablation"),
) -> None:
    """Each cell is the wrong-label F1 in per cent or, for the changes star and clean-only, the accuracy."""
    tune_process()
    torch.set_num_threads(threads)
    print(f"| Change | {' | '.join(cases)} |\n" + "|---" * (len(cases) + 1) + "|")
    for change in changes:
        runs = [kept_runs(partial(_measure, change=change), case, seeds, sources, out / change) for case in cases]
        print(f"| {change} | {' | '.join(_cell(means(each)) for each in runs)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
