"""The default on frozen features, beside cleanlab and cross-entropy. Finished figures are kept, so it resumes."""

import json
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
import tyro

from benchmarks.cases import CASES
from benchmarks.frozen_cases import Case, Sources, load_case
from benchmarks.frozen_runs import Figures, cleanlab, cross_entropy, ours
from cores_star.cli.process import tune_process
from cores_star.common.files import write_bytes

_NOISES = ("published", "random5", "alike10", "alike25")
_SHAPES = ("clothing/{}/two", "clothing/{}/major", "clothing/{}/tiny", "clothing/{}/200", "clothing@42/{}", "digits/{}")
TABLES = {
    "photos": [f"{name}/{noise}" for name in ("clothing", "grocery") for noise in _NOISES],
    "shapes": [shape.format(noise) for shape in _SHAPES for noise in ("published", "random10", "alike25")],
    "cifar": [case.replace("-", "/") for case in CASES],
}
_COLUMNS = {
    "Wrong": [("ours", "wrong")],
    "Estimated": [("ours", "estimate")],
    "Flagged": [("ours", "flagged"), ("cleanlab", "flagged")],
    "F1": [("ours", "f1"), ("cleanlab", "f1")],
    "Average precision": [("ours", "precision"), ("cleanlab", "precision")],
    "Accuracy": [("ours", "accuracy"), ("cleanlab", "accuracy"), ("ce", "accuracy")],
    "Balanced accuracy": [("ours", "balanced"), ("cleanlab", "balanced"), ("ce", "balanced")],
    "Calibration error": [("ours", "calibration")],
}
_RIVALS: dict[str, Callable[[Case, int], Figures]] = {
    "ours": lambda case, seed: ours(case, {"seed": seed}),
    "ce": cross_entropy,
    "cleanlab": cleanlab,
}


def mean_figures(
    measure: Callable[[Case, int], Figures], case: str, seeds: Sequence[int], sources: Sources, kept: Path
) -> Figures:
    runs = []
    for seed in seeds:
        path = kept / sources.preset / case / f"{seed}.json"
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                write_bytes(path, json.dumps(measure(load_case(case, seed, sources), seed)).encode())
        runs.append(json.loads(path.read_bytes()))
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = tuple(TABLES),
    seeds: tuple[int, ...] = (0, 1, 2),
    rivals: tuple[str, ...] = tuple(_RIVALS),
    threads: int = 1,
    out: Path = Path("runs/pretrained"),
) -> None:
    """`cases` are tables or single cases. Cells are per cent: ours / cleanlab / cross-entropy."""
    tune_process()
    torch.set_num_threads(threads)
    print(f"| Case | {' | '.join(_COLUMNS)} |\n" + "|---" * (len(_COLUMNS) + 1) + "|")
    for case in (case for name in cases for case in TABLES.get(name, [name])):
        measure = partial(mean_figures, case=case, seeds=seeds, sources=sources)
        found = {rival: measure(_RIVALS[rival], kept=out / rival) for rival in rivals}
        cells = [
            " / ".join(f"{100 * found[rival][name]:.1f}" for rival, name in parts if name in found.get(rival, ()))
            for parts in _COLUMNS.values()
        ]
        print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
