"""What a finished run leaves: model, label issues, report, metrics and the closing summary."""

import json
from dataclasses import asdict
from typing import Any

from cores_star.common.console import say, warn
from cores_star.common.files import write_bytes
from cores_star.labels.rates import Rate
from cores_star.models.classifier import Classifier, save_model
from cores_star.report.held_out import HeldOutScore
from cores_star.report.outcome import Outcome
from cores_star.report.page import write_report
from cores_star.run.results.label_studio import write_tasks
from cores_star.run.results.scoring import class_counts, detection
from cores_star.run.results.summary import summary
from cores_star.run.results.tables import write_tables
from cores_star.store.run_folder import RunFolder

METRICS_FORMAT_VERSION = 1


def write_outputs(
    folder: RunFolder, outcome: Outcome, classifier: Classifier, world_size: int, seconds: float
) -> dict[str, Any]:
    metrics = _metrics(outcome) | {"world_size": world_size, "seconds": seconds}
    say("Writing the model, the tables and the report.")
    save_model(folder.model, classifier)
    write_tables(folder, outcome)
    write_tasks(folder.tasks, outcome)
    write_report(folder.report, outcome, metrics)
    write_bytes(folder.metrics, json.dumps(metrics, indent=2).encode() + b"\n")
    say(summary(folder, outcome, metrics))
    for caution in outcome.cautions:
        warn(caution)
    return metrics


def _metrics(outcome: Outcome) -> dict[str, Any]:
    data, posterior = outcome.data, outcome.posterior
    stages: dict[str, dict[str, Any]] = {}
    for record in outcome.history:
        seconds = stages.get(record["stage"], {}).get("seconds", 0) + record["seconds"]
        last = {name: value for name, value in record.items() if name not in ("stage", "epoch", "class_accuracy")}
        stages[record["stage"]] = last | {"epochs": record["epoch"] + 1, "seconds": seconds}
    metrics: dict[str, Any] = {"format_version": METRICS_FORMAT_VERSION, "test_accuracy": None}
    if data.held_out:
        metrics[f"{data.held_out.name}_accuracy"] = outcome.history[-1]["accuracy"]
        metrics[f"{data.held_out.name}_balanced_accuracy"] = outcome.history[-1].get("balanced_accuracy")
    if outcome.held_out:
        metrics["held_out"] = _held_out(outcome, outcome.held_out)
    if outcome.head:
        metrics["head"] = outcome.head
    if limits := outcome.accuracy_range:
        metrics |= {"estimated_accuracy": limits[0], "estimated_accuracy_range": list(limits)}
    metrics["flagged_share"] = float(posterior.flagged[posterior.labelled].mean())
    if posterior.evidence is not None:
        metrics["estimated_noise_rate"] = posterior.estimated_noise_rate
        metrics["evidence"] = posterior.evidence
    if posterior.noise_rate_range is not None:
        metrics["noise_rate_range"] = posterior.noise_rate_range.tolist()
    if data.true_labels is not None:
        metrics["noise_rate"] = float((data.labels != data.true_labels)[posterior.labelled].mean())
        metrics["detection"] = detection(data, posterior)
    counts = zip(
        data.class_names, class_counts(data).tolist(), class_counts(data, posterior.clean).tolist(), strict=True
    )
    classes = {name: {"images": n, "kept": kept} for name, n, kept in counts}
    for name, accuracy in outcome.class_accuracy.items():
        classes[name]["accuracy"] = accuracy
    audit = {name: value for finding in outcome.findings.values() for name, value in finding.metrics.items()}
    return metrics | {"left_out": data.left_out, "audit": audit, "stages": stages, "classes": classes}


def _held_out(outcome: Outcome, score: HeldOutScore) -> dict[str, Any]:
    def plain(rate: Rate | None) -> dict[str, float] | None:
        return asdict(rate) if rate else None

    return {
        "accuracy": plain(score.accuracy),
        "reviewed_accuracy": plain(score.reviewed_accuracy),
        "flagged": int(score.posterior.flagged.sum()),
        "recall": {outcome.data.class_names[label]: plain(rate) for label, rate in score.recalls.items()},
        "decisions": {title: plain(rate) for title, rate in outcome.decision_rates.items()},
    }
