"""The default on frozen features, beside cleanlab and cross-entropy. Finished figures are kept, so it resumes."""

import json
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
import tyro

from benchmarks.frozen_cases import Case, Sources, load_case
from benchmarks.frozen_runs import Figures, cleanlab, cross_entropy, ours
from cores_star.cli.process import tune_process
from cores_star.common.files import write_bytes

_TEN = tuple(f"cifar10/{labels}" for labels in ("aggregate", "worker1", "worst"))
_TEN_HELD_BACK = ("cifar10/worker2", "cifar10/worker3")
_SUBSETS = ("5000", "1000", "few", "uneven")
_PLANTED = ("random5", "alike10", "alike25")
_SHAPES = ("clothing/{}/two", "clothing/{}/major", "clothing/{}/tiny", "clothing/{}/200", "clothing@42/{}", "digits/{}")
# The rule is developed on the first table's cases. The next two are for checking it.
TABLES = {
    "people": [f"{labels}/{shape}" for labels in (*_TEN, "cifar100/human") for shape in _SUBSETS],
    "held-back": [f"{labels}/{shape}" for labels in _TEN_HELD_BACK for shape in _SUBSETS],
    "whole": [*_TEN, *_TEN_HELD_BACK, "cifar100/human", "cifar10/original", "cifar100/original"],
    "right": [
        *(f"{name}/original/{count}" for name in ("cifar10", "cifar100") for count in (5000, 1000)),
        *(f"{name}/published" for name in ("grocery", "clothing")),
        *(shape.format("published") for shape in _SHAPES),
    ],
    "planted": [
        *(f"{name}/{noise}" for name in ("clothing", "grocery") for noise in _PLANTED),
        *(f"{name}/ambiguous15/5000" for name in ("cifar10", "cifar100")),
        *(f"cifar10/{noise}/5000" for noise in ("idn", "classwise")),
        *(f"cifar100/{noise}/5000" for noise in ("idn", "symmetric", "pair")),
        *(shape.format("random10") for shape in _SHAPES),
    ],
    "defects": ["defects/published", "defects/random5"],
    "copies": [f"cifar10/{labels}/1000{copies}" for labels in ("aggregate", "worker1") for copies in ("", "/thrice")],
}
_COLUMNS = {
    "Wrong": [("ours", "wrong")],
    "Estimate": [("ours", "estimate")],
    "Range": [("ours", "low"), ("ours", "high")],
    "Flagged": [("ours", "flagged"), ("cleanlab", "flagged")],
    "F1": [("ours", "f1"), ("cleanlab", "f1")],
    "Our best F1": [("ours", "best_f1")],
    "Accuracy": [("ours", "accuracy"), ("cleanlab", "accuracy"), ("ce", "accuracy")],
    "Balanced": [("ours", "balanced"), ("ce", "balanced")],
    "Pooled": [("ours", "pooled")],
}
_RIVALS: dict[str, Callable[[Case, int], Figures]] = {
    "ours": lambda case, seed: ours(case, {"seed": seed}),
    "ce": cross_entropy,
    "cleanlab": cleanlab,
}


def kept_runs(
    measure: Callable[[Case, int], Figures], case: str, seeds: Sequence[int], sources: Sources, kept: Path
) -> list[Figures]:
    runs = []
    for seed in seeds:
        stride = f"-every-{sources.test_stride}" * (sources.test_stride > 1)
        path = kept / Path(sources.model).name / case / f"{seed}{stride}.json"
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                write_bytes(path, json.dumps(measure(load_case(case, seed, sources), seed)).encode())
        runs.append(json.loads(path.read_bytes()))
    return runs


def means(runs: list[Figures]) -> Figures:
    return {name: fmean(run[name] for run in runs) for name in runs[0]}


def _cell(title: str, found: dict[str, Figures]) -> str:
    shown = [f"{100 * found[rival][name]:.1f}" for rival, name in _COLUMNS[title] if name in found.get(rival, ())]
    return (" to " if title == "Range" else " / ").join(shown)


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = tuple(TABLES),
    seeds: tuple[int, ...] = (0, 1, 2),
    rivals: tuple[str, ...] = tuple(_RIVALS),
    threads: int = 1,
    out: Path = Path("runs/pretrained"),
) -> None:
    """`cases` are tables or single cases. Cells are per cent: ours / cleanlab / logistic regression."""
    tune_process()
    torch.set_num_threads(threads)
    print(f"| Case | {' | '.join(_COLUMNS)} |\n" + "|---" * (len(_COLUMNS) + 1) + "|")
    covered = []
    for case in (case for name in cases for case in TABLES.get(name, [name])):
        measure = partial(kept_runs, case=case, seeds=seeds, sources=sources)
        runs = {rival: measure(_RIVALS[rival], kept=out / rival) for rival in rivals}
        found = {rival: means(each) for rival, each in runs.items()}
        print(f"| {case} | {' | '.join(_cell(title, found) for title in _COLUMNS)} |", flush=True)
        covered += [run["low"] <= run["wrong"] <= run["high"] for run in runs.get("ours", ())]
    print(f"\nThe range holds the true share in {sum(covered)} of {len(covered)} runs.")


if __name__ == "__main__":
    tyro.cli(main)
