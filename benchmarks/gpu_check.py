"""What half an hour on a GPU should show, in parts of under ten minutes. The tables go to benchmarks/results."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import torch
import tyro

from benchmarks.cases import case_settings
from benchmarks.epochs import made_up_data, plain_stages, timed_stages
from benchmarks.equal_compute import clean_only_epochs
from benchmarks.sessions import silence
from benchmarks.tables import RESULTS, Row, add_row, hardware
from cores_star.cli.process import tune_process
from cores_star.commands.selftest import selftest
from cores_star.engine.runtime import has_cuda
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings, build_plan
from cores_star.store.config_file import read_config
from cores_star.store.run_folder import RunFolder

Part = Literal["selftest", "epochs", "runs"]

_NETWORKS: dict[str, Settings] = {
    "full": {"preset": "full"},
    "resnet34": {"preset": "full", "model.name": "resnet34", "sieve.batch_size": 256, "consistency.batch_size": 192},
}
_TINY: Settings = {"preset": "full", "model.width": 4}
_TINY_RUN: Settings = {"data.name": "digits", "data.limit": 200, "noise.kind": "instance"}


def _keep(table: Path, row: Row) -> None:
    add_row(table, row)
    print(", ".join(f"{name} {value}" for name, value in row.items() if value != ""), flush=True)


def _epochs(networks: dict[str, Settings], images: int, table: Path) -> None:
    data = made_up_data(images)
    for network, flags in networks.items():
        loops = {"eager": timed_stages(data, flags), "plain": plain_stages(data, flags)}
        for loop, rows in (
            ({"captured": timed_stages(data, flags | {"capture": True})} if has_cuda() else {}) | loops
        ).items():
            for row in list(rows):
                _keep(table, {"network": network, "loop": loop} | row)


def _runs(case: str, recipe: Settings, flags: Settings, table: Path) -> None:
    """A whole run, from reading the data to the report; then `clean-only` from its split, at equal compute."""
    with TemporaryDirectory() as home:
        for method in ("star", "clean-only"):
            started, folder = time.perf_counter(), RunFolder(Path(home) / method)
            with silence():
                config = resolve_run(recipe, flags | {"method": method}, None, folder.path, False, check_unused=False)
                metrics = run(config, folder.path)[1]
            plan, classes = build_plan(read_config(folder.config)[0].values), metrics["classes"].values()
            figures = {
                "accuracy": round(100 * metrics["test_accuracy"], 2),
                "f1": round(100 * metrics["detection"]["f1"], 2),
                "seconds": round(time.perf_counter() - started),
                "stage_two_seconds": round(metrics["stages"]["consistency"]["seconds"]),
                "hardware": hardware(torch.get_num_threads(), plan.mixed_precision),
            }
            _keep(table, {"case": case, "method": method, "seed": plan.seed} | figures)
            kept, images = metrics["stages"]["consistency"]["kept_share"], sum(own["images"] for own in classes)
            flags = {"split": str(folder.split), "consistency.epochs": clean_only_epochs(plan, kept, images)}


def main(
    parts: tuple[Part, ...] = ("selftest", "epochs", "runs"),
    labels: Path | None = None,
    root: str | None = None,
    cases: tuple[str, ...] = ("cifar10-worst", "cifar100-human"),
    tiny: bool = False,
    out: Path = RESULTS,
) -> None:
    """`labels` is the folder of CIFAR-N's label files, and `root` that of CIFAR. Each case is a part of its own.

    `tiny` goes through everything in a minute or two on a CPU, with no data, to show that the check itself works.
    """
    tune_process()
    if not (tiny or has_cuda()):
        raise SystemExit("There is no CUDA GPU here. Add --tiny to try the check on a CPU.")
    if "runs" in parts and not (tiny or labels):
        raise SystemExit("The runs need --labels, the folder of CIFAR-N's label files. Or: --parts selftest epochs")
    if "selftest" in parts and (failed := selftest()):
        raise SystemExit(f"The self-test failed: {', '.join(failed)}.")
    if "epochs" in parts:
        _epochs({"tiny": _TINY} if tiny else _NETWORKS, 100 if tiny else 50_000, out / "gpu_epochs.csv")
    if "runs" in parts and tiny:
        _runs("digits", _TINY_RUN, _TINY | {"sieve.epochs": 2, "consistency.epochs": 2}, out / "gpu_runs.csv")
    elif "runs" in parts and labels:
        for case in cases:
            _runs(case, case_settings(case, labels, root), {"capture": True}, out / "gpu_runs.csv")


if __name__ == "__main__":
    tyro.cli(main)
