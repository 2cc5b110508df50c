"""What a finished run leaves: model, label issues, report, metrics and the closing summary."""

import json
from typing import Any

import numpy as np

from cores_star.common.console import counted, duration, say, warn
from cores_star.common.errors import listed
from cores_star.common.files import write_bytes
from cores_star.models.classifier import Classifier, save_model
from cores_star.report.outcome import Outcome
from cores_star.report.page import write_report
from cores_star.run.scoring import class_counts, detection
from cores_star.store.cells import write_csv
from cores_star.store.run_folder import RunFolder

METRICS_FORMAT_VERSION = 1
_CLASSES_SHOWN = 12


def write_outputs(
    folder: RunFolder, outcome: Outcome, classifier: Classifier, world_size: int, seconds: float
) -> dict[str, Any]:
    metrics = _metrics(outcome) | {"world_size": world_size, "seconds": seconds}
    say("Writing the model, the tables and the report.")
    save_model(folder.model, classifier)
    _write_label_issues(folder, outcome)
    _write_image_issues(folder, outcome)
    _write_held_out(folder, outcome)
    write_report(folder.report, outcome, metrics)
    write_bytes(folder.metrics, json.dumps(metrics, indent=2).encode() + b"\n")
    say(_summary(folder, outcome, metrics))
    for caution in outcome.cautions:
        warn(caution)
    return metrics


def _metrics(outcome: Outcome) -> dict[str, Any]:
    data, verdict = outcome.data, outcome.verdict
    stages: dict[str, dict[str, Any]] = {}
    for record in outcome.history:
        seconds = stages.get(record["stage"], {}).get("seconds", 0) + record["seconds"]
        last = {name: value for name, value in record.items() if name not in ("stage", "epoch", "class_accuracy")}
        stages[record["stage"]] = last | {"epochs": record["epoch"] + 1, "seconds": seconds}
    metrics: dict[str, Any] = {"format_version": METRICS_FORMAT_VERSION, "test_accuracy": None}
    if data.held_out:
        metrics[f"{data.held_out.name}_accuracy"] = outcome.history[-1]["accuracy"]
        metrics[f"{data.held_out.name}_balanced_accuracy"] = outcome.history[-1].get("balanced_accuracy")
    if outcome.estimated_accuracy is not None:
        metrics["estimated_accuracy"] = outcome.estimated_accuracy
    metrics["flagged_share"] = float(verdict.flagged[verdict.labelled].mean())
    if verdict.evidence is not None:
        metrics["estimated_noise_rate"] = verdict.estimated_noise_rate
        metrics["evidence"] = verdict.evidence
    if verdict.noise_rate_range is not None:
        metrics["noise_rate_range"] = verdict.noise_rate_range.tolist()
    if data.true_labels is not None:
        metrics["noise_rate"] = float((data.labels != data.true_labels)[verdict.labelled].mean())
        metrics["detection"] = detection(data, verdict)
    counts = zip(data.class_names, class_counts(data).tolist(), class_counts(data, verdict.clean).tolist(), strict=True)
    classes = {name: {"images": n, "kept": kept} for name, n, kept in counts}
    for name, accuracy in outcome.class_accuracy.items():
        classes[name]["accuracy"] = accuracy
    audit = {name: value for finding in outcome.findings.values() for name, value in finding.metrics.items()}
    return metrics | {"left_out": data.left_out, "audit": audit, "stages": stages, "classes": classes}


def _write_label_issues(folder: RunFolder, outcome: Outcome) -> None:
    data, verdict = outcome.data, outcome.verdict
    flagged, suggested, alternatives = verdict.flagged, verdict.suggested, verdict.best_alternative
    names = [*data.class_names, ""]  # the unlabelled -1 reads the last entry
    home = data.folder.absolute().as_posix() if data.folder else ""
    rows = (
        (
            data.ids[row],
            names[data.labels[row]],
            names[suggested[row]],
            np.format_float_positional(verdict.scores[row], precision=7, fractional=False, trim="0"),
            "true" if flagged[row] else "false",
            names[alternatives[row]],
            "confirmed" if data.trusted[row] else "",
            home,
        )
        for row in verdict.ranking
    )
    header = ("id", "given_label", "suggested_label", "score", "flagged", "alternative_label", "review", "folder")
    write_csv(folder.label_issues, header, rows)


def _write_image_issues(folder: RunFolder, outcome: Outcome) -> None:
    columns = {"id": outcome.data.ids, "label": np.array([*outcome.data.class_names, ""], object)[outcome.data.labels]}
    columns |= {name: values for finding in outcome.findings.values() for name, values in finding.columns.items()}
    cells = [
        map(("false", "true").__getitem__, values.tolist()) if values.dtype == bool else values
        for values in columns.values()
    ]
    write_csv(folder.image_issues, list(columns), zip(*cells, strict=True))


def _write_held_out(folder: RunFolder, outcome: Outcome) -> None:
    if (held := outcome.data.held_out) and held.folder:
        home, names = held.folder.absolute().as_posix(), outcome.data.class_names
        rows = ((image, names[label], home) for image, label in zip(held.ids, held.labels, strict=True))
        write_csv(folder.held_out, ("id", "given_label", "folder"), rows)


def _summary(folder: RunFolder, outcome: Outcome, metrics: dict[str, Any]) -> str:
    lines = {
        "Flagged as wrong": f"{counted(int(outcome.verdict.flagged.sum()), 'label')} ({metrics['flagged_share']:.1%})"
    }
    if outcome.may_have_learnt_the_noise:
        lines["Flagged as wrong"] += "; a method without a sieve misses many, so use --method star to find them"
    if "estimated_noise_rate" in metrics:
        lines["Estimated wrong"] = f"{metrics['estimated_noise_rate']:.1%} of the labels"
    if "noise_rate_range" in metrics:
        lines["Estimated wrong"] += "; likely {:.1%} to {:.1%}".format(*metrics["noise_rate_range"])
    if metrics["test_accuracy"] is not None:
        lines["Test accuracy"] = f"{metrics['test_accuracy']:.2%}"
    if "validation_accuracy" in metrics:
        lines["Validation accuracy"] = f"{metrics['validation_accuracy']:.2%}, against labels that are noisy too"
    if outcome.agreement is not None and outcome.estimated_accuracy is not None:
        lines["Estimated accuracy"] = f"{outcome.estimated_accuracy:.1%} on new images like these, by cross-validation"
    elif outcome.agreement is not None:
        lines["Training accuracy"] = f"{outcome.agreement:.1%}, balanced; --data.holdout 0.1 measures it on new images"
    if accuracies := outcome.class_accuracy:
        lowest = [f"{name}: {accuracies[name]:.0%}" for name in sorted(accuracies, key=accuracies.__getitem__)[:3]]
        lines["Balanced accuracy"] = f"{outcome.history[-1]['balanced_accuracy']:.2%}; lowest are {listed(lowest)}"
    if metrics.get("noise_rate"):
        lines["Wrong labels found"] = "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}".format(
            **metrics["detection"]
        )
    by_share = sorted(metrics["classes"].items(), key=lambda item: item[1]["kept"] / max(item[1]["images"], 1))
    lines["Kept per class"] = listed([f"{name}: {n['kept']}/{n['images']}" for name, n in by_share], _CLASSES_SHOWN)
    lines |= {finding.title: finding.summary for finding in outcome.findings.values()}
    lines["Files"] = ", ".join(path.name for path in folder.outputs())
    lines["Review the labels"] = str(folder.report)
    lines["See the curves"] = f"tensorboard --logdir {folder.path}"
    body = "\n".join(f"  {name:<25}{value}" for name, value in lines.items())
    return f"\nFinished {folder.path} in {duration(metrics['seconds'])}\n{body}"
