"""The audit beside cleanlab and CleanVision, on the photo sets with planted faults and as they are published."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import tyro

from benchmarks.embedded import Backbone
from benchmarks.planted import plant
from cores_star.auditing.checks import audit
from cores_star.auditing.inputs import AuditInputs
from cores_star.cli.process import tune_process
from cores_star.data.dataset import TrainingData
from cores_star.data.loading import load_data
from cores_star.noise_model.fitted_rule import fit_rule
from cores_star.run.resolve import resolve_run
from cores_star.settings.fine_tuning_budget import PHOTO_SIDE

Flags = dict[str, np.ndarray]


def _embedded(table: Path, model: str) -> tuple[TrainingData, np.ndarray]:
    config = resolve_run({"data.root": str(table)}, {"preset": "pretrained"}, None, None, False)
    data = load_data(config)
    return data, Backbone(
        data, {"model.name": model, "model.input_size": PHOTO_SIDE, "model.features": "output"}
    ).features(data.images)


def _ours(data: TrainingData, features: np.ndarray) -> Flags:
    posterior = fit_rule(features, data.labels, data.classes).posterior
    found = audit(AuditInputs(data=data, features=features, in_sample=False, posterior=posterior))
    return {
        "duplicate": found["duplicates"].columns["duplicate_group"] != "",
        "outlier": found["outliers"].columns["outlier"],
        "unusable": np.any(list(found["quality"].columns.values()), 0),
    }


def _cleanlab(data: TrainingData, features: np.ndarray) -> Flags:
    from cleanlab import Datalab

    lab = Datalab({"label": data.labels}, label_name="label")
    lab.find_issues(features=features, issue_types={"near_duplicate": {}, "outlier": {}})
    issues = lab.get_issues()
    return {"duplicate": issues["is_near_duplicate_issue"].to_numpy(), "outlier": issues["is_outlier_issue"].to_numpy()}


def _cleanvision(data: TrainingData, features: np.ndarray) -> Flags:
    from cleanvision import Imagelab

    kinds = {
        "duplicate": ("exact_duplicates", "near_duplicates"),
        "unusable": ("dark", "blurry", "low_information", "odd_size"),
    }
    lab = Imagelab(filepaths=data.ids.tolist(), verbose=False)
    lab.find_issues({name: {} for names in kinds.values() for name in names}, n_jobs=1, verbose=False)
    issues = lab.issues.loc[data.ids.tolist()]
    return {
        kind: issues[[f"is_{name}_issue" for name in names]].any(axis=1).to_numpy() for kind, names in kinds.items()
    }


def main(photos: Path, seed: int = 0, each: int = 40, model: str = "facebook/dinov2-small") -> None:
    """`photos` holds the clones. Cells are ours / cleanlab / CleanVision, or a dash for no such check."""
    tune_process()
    print("| Set | Fault | Planted | F1 (%) | Alarms on the untouched set |\n" + "|---" * 5 + "|")
    for name in ("clothing", "grocery"):
        results = []
        for count in (each, 0):
            quiet, no_bars = contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO())
            with tempfile.TemporaryDirectory() as scratch, quiet, no_bars:
                planted = plant(name, photos, Path(scratch), seed, count)
                data, features = _embedded(planted.table, model)
                faults = {kind: np.isin(data.ids, list(paths)) for kind, paths in planted.faults.items()}
                results.append((faults, [tool(data, features) for tool in (_ours, _cleanlab, _cleanvision)]))
        (faults, found), (_, alarms) = results
        for kind, actual in faults.items():
            # A spoilt picture is an outlier too, if a tool likes to say so.
            counted = ~faults["unusable"] | (kind == "unusable")
            pairs = [(flags[kind][counted], actual[counted]) if kind in flags else None for flags in found]
            f1 = [f"{200 * (p[0] & p[1]).sum() / (p[0].sum() + p[1].sum()):.0f}" if p else "-" for p in pairs]
            counts = [str(flags[kind].sum()) if kind in flags else "-" for flags in alarms]
            print(f"| {name} | {kind} | {actual.sum()} | {' / '.join(f1)} | {' / '.join(counts)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
