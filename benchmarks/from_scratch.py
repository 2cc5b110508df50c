"""A preset from scratch, against its baselines at equal compute and with each addition off in turn.

Every run adds a row to the table, and one that is there already is not run again. Runs skip the audit and the report.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean

import tyro

from benchmarks.cases import case_data
from benchmarks.equal_compute import clean_only_epochs
from benchmarks.sessions import silence
from benchmarks.tables import RESULTS, Row, add_row, hardware, read_rows
from cores_star.cli.process import tune_process
from cores_star.commands.compare import mean_and_spread
from cores_star.common.seeds import derive_seed
from cores_star.data.dataset import TrainingData
from cores_star.engine.loop import Trainer
from cores_star.engine.runtime import open_runtime
from cores_star.methods.base import Session
from cores_star.methods.registry import METHODS, RULES
from cores_star.run.model_inputs import ModelInputs
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.run.results.scoring import Scorer, class_accuracies, detection
from cores_star.settings.additions import ADDITIONS, ALL_OFF
from cores_star.settings.config import Preset
from cores_star.settings.flat import Settings, settings_of
from cores_star.settings.plan import Plan
from cores_star.store.run_folder import RunFolder, stage_one_weights
from cores_star.store.split import load_split

VARIANTS: dict[str, Settings] = {
    **{name: {"method": name} for name in ("star", "clean-only", "cores", "ce", "ce-adjusted")},
    "true-labels": {"method": "ce"},
    "no-regulariser": {"sieve.beta": 0.0},
    "no-additions": ALL_OFF,
    **{f"no-{addition.flag.rpartition('.')[2]}": {addition.flag: addition.off} for addition in ADDITIONS},
}
_FIGURES = ("accuracy", "worst_class", "split_f1", "f1", "flagged")


def _plan(data: TrainingData, flags: Settings) -> Plan:
    config = resolve_run({"data.name": "arrays"}, flags, None, None, False, check_unused=False)
    return make_plan(config, len(data), data.classes)


def _stage_one_folder(plan: Plan, data: TrainingData, out: Path) -> RunFolder:
    """Runs that differ only in stage two share one."""
    settings = settings_of(plan)
    shared = {name: value for name, value in settings.items() if not name.startswith(("consistency.", "method"))}
    folder = RunFolder(out / f"{derive_seed(data.fingerprint, json.dumps(shared)):x}")
    folder.path.mkdir(parents=True, exist_ok=True)
    return folder


def _measure(plan: Plan, data: TrainingData, out: Path) -> Row:
    assert data.held_out is not None
    folder, known, method = _stage_one_folder(plan, data, out), data.without_answers(), METHODS[plan.method]
    if method.stages == 2 and stage_one_weights(folder.split).exists():
        plan = replace(plan, split=str(folder.split))
    with open_runtime(plan) as runtime, silence():
        inputs, trainer = ModelInputs(plan, known, None, None, runtime).open(folder), Trainer(plan, runtime)
        rule = RULES[plan.sieve.rule].load()
        posterior = method.load()(Session(rule=rule, data=known, inputs=inputs, trainer=trainer, folder=folder))
        predicted = Scorer(data, inputs.for_scoring(data.held_out.images), trainer).predictions()
    last_stage = [record for record in trainer.history if record["stage"] == trainer.history[-1]["stage"]]
    figures = {
        "accuracy": (predicted == data.held_out.labels).mean(),
        "worst_class": min(class_accuracies(predicted, data.held_out.labels).values()),
        "split_f1": detection(data, load_split(folder.split) if method.stages else posterior)["f1"],
        "f1": detection(data, posterior)["f1"],
        "flagged": posterior.flagged.mean(),
        "kept": fmean(record.get("kept_share", 1) for record in last_stage),
    }
    return {name: round(100 * float(value), 2) for name, value in figures.items()} | {
        "last_stage_epochs": len(last_stage),
        "hardware": hardware(plan.threads or 0, plan.mixed_precision),
    }


def _summary(rows: list[Row], cases: tuple[str, ...], variants: tuple[str, ...]) -> Iterator[str]:
    yield f"| Case | Variant | {' | '.join(_FIGURES)} |\n" + "|---" * (len(_FIGURES) + 2) + "|"
    for case, variant in product(cases, variants):
        runs = [row for row in rows if (row["case"], row["variant"]) == (case, variant)]
        cells = [mean_and_spread([float(row[name]) for row in runs]) for name in _FIGURES]
        yield f"| {case} | {variant} | {' | '.join(cells)} |"


def main(
    labels: Path,
    root: str | None = None,
    preset: Preset = "fast",
    cases: tuple[str, ...] = ("cifar100-human", "cifar100-instance"),
    variants: tuple[str, ...] = ("star", "clean-only", "ce"),
    seeds: tuple[int, ...] = (0, 1, 2),
    settings: tuple[str, ...] = (),
    limit: int | None = None,
    threads: int = 1,
    table: Path = RESULTS / "from_scratch.csv",
    out: Path = Path("runs/from-scratch"),
) -> None:
    """`labels` is the folder of the label files, and `settings` are further flags, such as model.width=32.

    The variant clean-only spends star's compute on more epochs, and runs star first if need be. Figures are per cent.
    """
    tune_process()
    shared = {name: json.loads(value) for name, value in (setting.split("=") for setting in settings)}
    experiment = {"preset": preset, "settings": " ".join(settings), "limit": str(limit or "")}

    def row_of(case: str, data: TrainingData, variant: str, seed: int) -> Row:
        key = experiment | {"case": case, "variant": variant, "seed": str(seed)}
        if done := [row for row in read_rows(table) if key.items() <= row.items()]:
            return done[0]
        flags = shared | {"preset": preset, "seed": seed, "threads": threads} | VARIANTS[variant]
        if variant == "clean-only":
            kept = float(row_of(case, data, "star", seed)["kept"]) / 100
            flags["consistency.epochs"] = clean_only_epochs(_plan(data, flags), kept, len(data))
        if variant == "true-labels" and data.true_labels is not None:
            data = replace(data, labels=data.true_labels)
        row = key | _measure(_plan(data, flags), data, out)
        add_row(table, row)
        return row

    rows = []
    for case in cases:
        data = case_data(case, labels, root, limit)
        rows += [row_of(case, data, variant, seed) for seed, variant in product(seeds, variants)]
    print("\n".join(_summary(rows, cases, variants)))


if __name__ == "__main__":
    tyro.cli(main)
