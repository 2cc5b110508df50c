"""The lines that a finished run prints."""

from typing import Any

from cores_star.common.console import counted, duration
from cores_star.common.errors import listed
from cores_star.report.outcome import Outcome
from cores_star.settings.fine_tuning_budget import FineTuningBudget
from cores_star.store.run_folder import RunFolder

_CLASSES_SHOWN, _LOWEST_SHOWN = 12, 3


def summary(folder: RunFolder, outcome: Outcome, metrics: dict[str, Any]) -> str:
    lines = _labels(outcome, metrics) | _held_out(outcome, metrics) | _model(outcome)
    by_share = sorted(metrics["classes"].items(), key=lambda item: item[1]["kept"] / max(item[1]["images"], 1))
    lines["Kept per class"] = listed([f"{name}: {n['kept']}/{n['images']}" for name, n in by_share], _CLASSES_SHOWN)
    lines |= {finding.title: finding.summary for finding in outcome.findings.values()}
    lines["Files"] = ", ".join(path.name for path in folder.outputs())
    lines["Review the labels"] = str(folder.report)
    lines["See the curves"] = f"tensorboard --logdir {folder.path}"
    body = "\n".join(f"  {name:<24} {value}" for name, value in lines.items())
    return f"\nFinished {folder.path} in {duration(metrics['seconds'])}\n{body}"


def _labels(outcome: Outcome, metrics: dict[str, Any]) -> dict[str, str]:
    flags = f"{counted(int(outcome.posterior.flagged.sum()), 'label')} ({metrics['flagged_share']:.1%})"
    if outcome.may_have_learnt_the_noise:
        flags += "; a method without a sieve misses many, so use --method star to find them"
    lines = {"Flagged as wrong": flags}
    if "estimated_noise_rate" in metrics:
        lines["Estimated wrong"] = f"{metrics['estimated_noise_rate']:.1%} of the labels"
    if "noise_rate_range" in metrics:
        lines["Estimated wrong"] += "; likely {:.1%} to {:.1%}".format(*metrics["noise_rate_range"])
        if answers := int(outcome.data.spot_checked.sum()):
            lines["Estimated wrong"] += f", by a spot check of {answers:,}"
    if metrics.get("noise_rate"):
        found = "precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}"
        lines["Wrong labels found"] = found.format(**metrics["detection"])
    if people := outcome.annotators:
        lowest = [f"{person.name}: {person.accuracy:.0%}" for person in people]
        lines["Annotators"] = f"from the least accurate, {listed(lowest, _LOWEST_SHOWN)}"
    return lines


def _held_out(outcome: Outcome, metrics: dict[str, Any]) -> dict[str, str]:
    held, score = outcome.data.held_out, outcome.held_out
    if not held or not score:
        return {}
    title, leaks = f"{held.name.capitalize()} accuracy", int(score.leaked.sum())
    if score.accuracy is None:
        return {title: f"unknown: every image is a leak. On those, it is {metrics[f'{held.name}_accuracy']:.2%}"}
    lines = {title: f"{score.accuracy.value:.2%}; likely {score.accuracy.interval}"}
    lines[title] += f", without {counted(leaks, 'leak')}" * bool(leaks)
    lines[title] += ", against labels that are noisy too" * (held.name == "validation")
    if score.reviewed_accuracy:
        reviews = counted(int(score.reviewed.sum()), "label")
        lines["After your review"] = f"{score.reviewed_accuracy}, with {reviews} checked"
    by_recall = sorted(score.recalls.items(), key=lambda item: item[1].value)[:_LOWEST_SHOWN]
    lowest = [f"{outcome.data.class_names[label]}: {rate.value:.0%}" for label, rate in by_recall]
    lines["Balanced accuracy"] = f"{score.balanced_accuracy:.2%}; lowest are {listed(lowest)}"
    lines["Held-out labels flagged"] = f"{int(score.posterior.flagged.sum()):,} of {len(held.labels):,}"
    return lines


def _model(outcome: Outcome) -> dict[str, str]:
    lines, model = {}, outcome.config.model
    if outcome.agreement is not None and outcome.accuracy_range:
        low, high = outcome.accuracy_range
        lines["Estimated accuracy"] = f"{low:.1%} to {high:.1%} on new images like these, by cross-validation"
    elif outcome.agreement is not None:
        lines["Training accuracy"] = f"{outcome.agreement:.1%}, balanced; --data.holdout 0.1 measures it on new images"
    if outcome.head:
        lines["Model"] = outcome.head_in_words
    if outcome.head and not model.fine_tune and outcome.config.method == "star":
        labelled = int(outcome.data.labelled.sum())
        minutes = FineTuningBudget(labelled, len(outcome.data) - labelled, model.input_size).minutes
        lines["To try for a better one"] = f"--model.fine_tune True; some {minutes} minutes on two cores"
    if point := outcome.operating_point:
        lines["Set to"] = f"{'; '.join(point.promises)}. It leaves about {outcome.left_to_a_person:.0%} to a person."
    if rates := outcome.decision_rates:
        lines["Held-out decisions"] = "; ".join(f"{title}: {rate}" for title, rate in rates.items())
    return lines
