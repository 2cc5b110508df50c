"""The fast preset against its baselines, on CIFAR. Finished runs are kept, so it resumes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tyro

from benchmarks.cases import case_settings
from cores_star.cli.process import tune_process
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings

_METHODS: dict[str, Settings] = {
    **{name: {"method": name} for name in ("ce", "ce-adjusted", "clean-only", "star")},
    "paper": {"sieve.rule": "paper"},
}


def _long_tail(data: TrainingData) -> TrainingData:
    """Class sizes fall geometrically, by 50 to 1 from the first class to the last."""
    members = [np.flatnonzero(data.labels == k) for k in range(data.classes)]
    sizes = min(map(len, members)) * np.geomspace(1, 1 / 50, data.classes)
    return data.subset(np.sort(np.concatenate([rows[: round(n)] for rows, n in zip(members, sizes, strict=True)])))


def main(
    labels: Path,
    root: str | None = None,
    cases: tuple[str, ...] = ("cifar10-idn", "cifar100-idn", "cifar10-human", "cifar100-human"),
    methods: tuple[str, ...] = tuple(_METHODS),
    limit: int | None = None,
    long_tail: bool = False,
    threads: int | None = None,
    out: Path = Path("runs/from-scratch"),
) -> None:
    """`labels` is the folder of the label files. The method `paper` is star with the paper's rule."""
    tune_process()
    lines = ["| Data | Method | Accuracy (%) | F1 | Flagged (%) |", "|---" * 5 + "|"]
    for case in cases:
        recipe = case_settings(case, labels, root, limit) | {"preset": "fast", "threads": threads}
        for method in methods:
            folder = out / f"{case}-{limit or 'all'}{'-tail' * long_tail}-{method}"
            config, given = resolve_run(recipe, _METHODS[method], None, None, False), None
            if long_tail:
                given = _long_tail(load_data(config))
                config = replace(config, data=replace(config.data, labels=None, limit=None))
            metrics = run(config, folder, resume=True, given=given)[1]
            f1 = f"{metrics['detection']['f1']:.2f}" if metrics["noise_rate"] else ""
            figures = f"{100 * metrics['test_accuracy']:.1f} | {f1} | {100 * metrics['flagged_share']:.1f}"
            lines.append(f"| {case} | {method} | {figures} |")
    print("\n".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
