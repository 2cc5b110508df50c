"""A preset from scratch against its baselines at equal compute, on CIFAR. Finished runs are kept, so it resumes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import tyro
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.cases import case_settings
from cores_star import load_model
from cores_star.cli.process import tune_process
from cores_star.common.verdict import UNLABELLED
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.methods.base import equal_compute_epochs
from cores_star.methods.cores.stage_two import corrupted_batch_size
from cores_star.methods.registry import RULES
from cores_star.models.resnet import resnet34
from cores_star.run.pipeline import run
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.config import Preset
from cores_star.settings.flat import Settings
from cores_star.settings.plan import Plan

_METHODS: dict[str, Settings] = {
    **{name: {"method": name} for name in ("star", "clean-only", "ce", "ce-adjusted")},
    "paper": {"sieve.rule": "paper"},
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


def _stage_two_work(plan: Plan, clean: float, relabelled: float | None) -> float:
    """The cost of star's epoch over clean-only's, from shares of all images. A forward pass is a third of the work."""
    size, corrupted = plan.consistency.batch_size, 1 - clean if relabelled is None else relabelled
    strong = corrupted_batch_size(size, corrupted / (clean + corrupted)) / size
    forward = {"verdict": 0, "weak-view": strong, "teacher": (1 - clean) / clean}[plan.consistency.targets]
    return 1 + strong + forward / 3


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
    stage_two_epochs: int | None = None,
) -> None:
    """`labels` is the folder of the label files, and `unlabelled` the share of labels to leave empty.

    The method `paper` is star with the paper's rule. clean-only needs star before it: it takes star's split, and spends
    on more epochs what star spent on the corrupted batches.
    """
    tune_process()
    lines = ["| Data | Method | Accuracy (%) | F1 | Flagged (%) |", "|---" * 5 + "|"]
    for case in cases:
        recipe = case_settings(case, labels, root, limit)
        recipe |= {"preset": preset, "threads": threads, "mixed_precision": mixed_precision}
        home = out / f"{preset}-{case}-{limit or 'all'}{'-tail' * long_tail}-{unlabelled}"
        if stage_two_epochs:
            recipe |= {"consistency.epochs": stage_two_epochs}
            home /= f"{stage_two_epochs}-epochs"
        config = resolve_run(recipe, {}, None, None, False)
        data = load_data(config)
        data = _emptied(_long_tail(data) if long_tail else data, unlabelled)
        plan = make_plan(config, int(data.labelled.sum()), data.classes)
        recipe |= {"data.labels": None, "data.limit": None, "noise.kind": "none"}
        found: dict[str, dict[str, Any]] = {}
        for method in methods:
            flags = _METHODS[method]
            if method == "clean-only":
                clean, last = (
                    (1 - found["star"]["flagged_share"]) * (1 - unlabelled),
                    found["star"]["stages"]["consistency"],
                )
                work = _stage_two_work(plan, clean, last.get("relabelled_share"))
                epochs = round(work * plan.consistency.epochs)
                flags = flags | {"split": str(home / "star/split.npz"), "consistency.epochs": epochs}
            config = resolve_run(recipe, flags, None, None, False)
            metrics = found[method] = run(config, home / method, resume=True, given=data)[1]
            f1 = f"{metrics['detection']['f1']:.2f}" if metrics["noise_rate"] else ""
            figures = f"{100 * metrics['test_accuracy']:.1f} | {f1} | {100 * metrics['flagged_share']:.1f}"
            lines.append(f"| {case} | {method} | {figures} |")
    epochs = equal_compute_epochs(plan, RULES[plan.sieve.rule].load())
    size = _multiply_adds(load_model(home / method).network) / _multiply_adds(resnet34(3, 32, 10, 64))
    print("\n".join(lines), f"\n{epochs} epochs, with the multiply-adds of {epochs * size:.2f} epochs of ResNet-34.")


if __name__ == "__main__":
    tyro.cli(main)
