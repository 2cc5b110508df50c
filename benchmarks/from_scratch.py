"""The fast preset against its baselines. Methods share the training that they have in common, and it resumes."""

from pathlib import Path
from typing import Any

import torch
import tyro

from benchmarks.cases import CASES, case_settings
from cores_star.data.loading import load_data
from cores_star.models.classifier import load_model
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings
from cores_star.store.run_folder import RunFolder

_CASES = tuple(f"{name}-{labels}" for labels in ("idn", "human", "original") for name in ("cifar10", "cifar100"))


def _adjusted_accuracy(config: Config, ce_run: Path) -> float:
    """ce-adjusted trains exactly as ce does, and differs only when predicting."""
    data, model = load_data(config), load_model(ce_run)
    assert data.held_out is not None
    model.logit_shift.copy_(-(torch.tensor(data.labels).bincount(minlength=data.classes) + 1).log())
    with torch.no_grad():
        predicted = torch.cat([model(images).argmax(1) for images in torch.tensor(data.held_out.images).split(250)])
    return float((predicted.numpy() == data.held_out.labels).mean())


def _cells(metrics: dict[str, Any]) -> str:
    f1 = f"{metrics['detection']['f1']:.2f}" if metrics["noise_rate"] else ""
    return f"{100 * metrics['test_accuracy']:.1f} | {f1} | {100 * metrics['flagged_share']:.1f}"


def _measure(case: str, recipe: Settings, out: Path) -> list[str]:
    from_split = {"split": str(RunFolder(out / f"{case}-cores").split)}
    methods: dict[str, Settings] = {"ce": {"method": "ce"}, "cores": {"method": "cores"}, "star": {**from_split}}
    if CASES[case] != "none":
        methods |= {"clean-only": {**from_split, "method": "clean-only"}, "paper": {"sieve.rule": "paper"}}
    lines = []
    for name, flags in methods.items():
        folder = out / f"{case}-{name}"
        config = resolve_run(recipe, flags, None, folder, True)
        lines.append(f"| {case} | {name} | {_cells(run(config, folder, resume=True)[1])} |")
        if name == "ce":
            lines.append(f"| {case} | ce-adjusted | {100 * _adjusted_accuracy(config, folder):.1f} | | |")
    return lines


def main(
    labels: Path,
    root: str | None = None,
    cases: tuple[str, ...] = _CASES,
    limit: int | None = None,
    threads: int | None = None,
    out: Path = Path("runs/from-scratch"),
) -> None:
    """`labels` is the folder of the label files. `paper` in the table is star with the paper's rule."""
    lines = ["| Data | Method | Accuracy (%) | F1 | Flagged (%) |", "|---" * 5 + "|"]
    for case in cases:
        lines += _measure(case, case_settings(case, labels, root, limit) | {"preset": "fast", "threads": threads}, out)
    print("\n".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
