"""A preset from scratch against its baselines at equal compute, on CIFAR. Finished runs are kept, so it resumes."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.budget_plot import plot_budgets
from benchmarks.cases import case_settings
from benchmarks.equal_compute import baseline_epochs
from cores_star import load_model
from cores_star.cli.process import tune_process
from cores_star.common.verdict import UNLABELLED
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.methods.base import equal_compute_epochs
from cores_star.methods.registry import RULES
from cores_star.models.resnet import resnet34
from cores_star.run.pipeline import run
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.config import Preset
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan

# By plain cross-entropy, whatever the preset teaches star's clean part.
_CLEAN_ONLY: Settings = {"method": "clean-only", "consistency.targets": "weak-view"}
_METHODS: dict[str, Settings] = {
    "star": {"method": "star"},
    "clean-only": _CLEAN_ONLY,
    **{name: {"method": name} for name in ("ce", "ce-adjusted")},
    "paper": {"sieve.rule": "paper"},
    "true-labels": _CLEAN_ONLY,
}


def _long_tail(data: TrainingData) -> TrainingData:
    """Class sizes fall geometrically, by 50 to 1 from the first class to the last."""
    members = [np.flatnonzero(data.labels == k) for k in range(data.classes)]
    sizes = min(map(len, members)) * np.geomspace(1, 1 / 50, data.classes)
    return data.subset(np.sort(np.concatenate([rows[: round(n)] for rows, n in zip(members, sizes, strict=True)])))


def _emptied(data: TrainingData, share: float) -> TrainingData:
    empty = np.random.default_rng(0).permutation(len(data)) < share * len(data)
    return replace(data, labels=np.where(empty, UNLABELLED, data.labels))


def _multiply_adds(network: nn.Module) -> int:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network.eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops() // 2


def _compare(
    methods: tuple[str, ...], recipe: Settings, data: TrainingData, plan: Plan, home: Path, split: Path | None
) -> dict[str, dict[str, Any]]:
    """Each method's metrics. With a `split`, star skips stage one."""
    found: dict[str, dict[str, Any]] = {}
    for method in methods:
        flags, given = dict(_METHODS[method]), data
        if method == "star" and split:
            flags["split"] = str(split)
        elif method == "clean-only":
            flags["split"] = str(home / "star/split.npz")
            flags["consistency.epochs"] = baseline_epochs(plan, data, found["star"])
        elif method == "true-labels":
            assert data.true_labels is not None
            given = replace(data, labels=data.true_labels)
            flags["consistency.epochs"] = baseline_epochs(plan, data, found["star"], share=1.0)
        found[method] = run(resolve_run(recipe, flags, None, None, False), home / method, resume=True, given=given)[1]
    return found


def main(
    labels: Path,
    root: str | None = None,
    preset: Preset = "fast",
    cases: tuple[str, ...] = ("cifar10-idn", "cifar100-idn", "cifar10-worst", "cifar100-human"),
    methods: tuple[str, ...] = tuple(_METHODS),
    limit: int | None = None,
    long_tail: bool = False,
    unlabelled: float = 0.0,
    mixed_precision: str | None = None,
    threads: int | None = None,
    out: Path = Path("runs/from-scratch"),
    stage_two_epochs: tuple[int, ...] = (),
) -> None:
    """`labels` is the folder of the label files, and `unlabelled` the share of labels to leave empty.

    The method `paper` is star with the paper's rule. clean-only and true-labels need star before them, and spend its
    compute on more epochs; clean-only also takes its split. Several `stage_two_epochs` share a split, and are plotted.
    """
    tune_process()
    lines = ["| Data | Epochs of stage two | Method | Accuracy (%) | F1 | Flagged (%) |", "|---" * 6 + "|"]
    for case in cases:
        recipe = case_settings(case, labels, root, limit)
        recipe |= {"preset": preset, "threads": threads, "mixed_precision": mixed_precision}
        folder = out / f"{preset}-{case}-{limit or 'all'}{'-tail' * long_tail}-{unlabelled}"
        data = load_data(resolve_run(recipe, {}, None, None, False))
        data = _emptied(_long_tail(data) if long_tail else data, unlabelled)
        recipe |= {"data.labels": None, "data.limit": None, "noise.kind": "none"}
        accuracies, split = defaultdict[str, dict[int, float]](dict), None
        for budget in stage_two_epochs or (None,):
            home = folder / f"{budget}-epochs" if budget else folder
            settings = recipe | ({"consistency.epochs": budget} if budget else {})
            plan = make_plan(resolve_run(settings, {}, None, None, False), int(data.labelled.sum()), data.classes)
            for method, metrics in _compare(methods, settings, data, plan, home, split).items():
                accuracies[method][plan.consistency.epochs] = metrics["test_accuracy"]
                f1 = f"{metrics['detection']['f1']:.2f}" if metrics["noise_rate"] else ""
                figures = f"{100 * metrics['test_accuracy']:.1f} | {f1} | {100 * metrics['flagged_share']:.1f}"
                lines.append(f"| {case} | {plan.consistency.epochs} | {method} | {figures} |")
            split = split or home / "star/split.npz"
        if len(stage_two_epochs) > 1:
            plot_budgets(accuracies, f"{case}, {len(data):,} images, {preset}", folder / "budgets.png")
    epochs = equal_compute_epochs(plan, RULES[plan.sieve.rule].load())
    size = _multiply_adds(load_model(home / method).network) / _multiply_adds(resnet34(3, 32, 10, 64))
    print("\n".join(lines), f"\n{epochs} epochs, with the multiply-adds of {epochs * size:.2f} epochs of ResNet-34.")


if __name__ == "__main__":
    tyro.cli(main)
