"""The pretrained preset against cleanlab, on the same frozen features. Finished runs are kept, so it resumes."""

import csv
import json
from pathlib import Path

import numpy as np
import tyro
from cleanlab.classification import CleanLearning
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.cases import CASES, case_settings
from cores_star.common.files import write_bytes
from cores_star.data.loading import load_data
from cores_star.engine.features import FeatureCache
from cores_star.engine.runtime import Runtime
from cores_star.models.building import build_classifier
from cores_star.run.compare import mean_and_spread
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.run.scoring import detection
from cores_star.settings.config import Config
from cores_star.store.run_folder import RunFolder

Figures = dict[str, float]
_FOLDS = 5
# For each set, the better of these two values for cleanlab on 10,000 images with human labels.
_INVERSE_PENALTY = {"cifar10": 0.001, "cifar100": 0.01}


def _ours(config: Config, folder: Path) -> Figures:
    metrics = run(config, folder, resume=True)[1]
    figures = {"accuracy": metrics["test_accuracy"], "flagged": metrics["flagged_share"]}
    return figures | metrics["detection"] | {"calibration": _calibration_error(config, folder)}


def _calibration_error(config: Config, folder: Path) -> float:
    """The mean gap between the score and the share of wrong labels, over ten bins of scores."""
    data = load_data(config)
    with RunFolder(folder).label_issues.open(encoding="utf-8-sig") as file:
        by_id = {int(row["id"]): float(row["score"]) for row in csv.DictReader(file)}
    scores = np.array([by_id[position] for position in data.ids])
    gaps = np.bincount((10 * scores).astype(int).clip(max=9), scores - (data.labels != data.true_labels))
    return float(np.abs(gaps).sum() / len(scores))


def _cleanlab(config: Config, path: Path) -> Figures:
    """Find the issues by cross-validation, then retrain without them."""
    if not path.exists():
        data, runtime = load_data(config), Runtime(config)
        assert data.held_out is not None
        cache = FeatureCache(build_classifier(config, data, "sieve").to(runtime.device), runtime)
        train, test = (
            cache.views(part.images, config.augment).features.cpu().numpy() for part in (data, data.held_out)
        )
        scaler = StandardScaler().fit(train)
        learner = CleanLearning(
            LogisticRegression(C=_INVERSE_PENALTY[config.data.name], tol=1e-3),
            cv_n_folds=_FOLDS,
            seed=config.seed,
            find_label_issues_kwargs={"n_jobs": 1},
        ).fit(scaler.transform(train), data.labels)
        flagged = np.asarray(learner.label_issues_mask)
        accuracy = float(learner.score(scaler.transform(test), data.held_out.labels))
        figures = {"accuracy": accuracy, "flagged": float(flagged.mean())} | (detection(data, ~flagged) or {})
        write_bytes(path, json.dumps(figures).encode())
    return json.loads(path.read_bytes())


def main(
    labels: Path,
    root: str | None = None,
    cases: tuple[str, ...] = tuple(CASES),
    seeds: tuple[int, ...] = (0, 1, 2),
    limit: int | None = None,
    threads: int | None = None,
    out: Path = Path("runs/against-cleanlab"),
) -> None:
    """`labels` is the folder of the label files. On original labels, the rival is cross-entropy."""
    lines = ["| Data | Method | F1 (%) | Accuracy (%) | Flagged (%) | Calibration error (%) |", "|---" * 6 + "|"]
    for case in cases:
        noisy = CASES[case] != "none"
        for method in ("star", "cleanlab" if noisy else "ce"):
            runs = []
            for seed in seeds:
                flags = {"preset": "pretrained", "method": "ce" if method == "ce" else "star"}
                settings = flags | {"seed": seed, "threads": threads}
                config = resolve_run(case_settings(case, labels, root, limit), settings, None, None, False)
                place = out / f"{case}-{limit or 'all'}-{method}-seed{seed}"
                runs.append(
                    _cleanlab(config, place.with_suffix(".json")) if method == "cleanlab" else _ours(config, place)
                )
            cells = [
                mean_and_spread([100 * figures[name] for figures in runs]) if name in runs[0] else ""
                for name in ("f1", "accuracy", "flagged", "calibration")
            ]
            lines.append(f"| {case} | {method} | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
