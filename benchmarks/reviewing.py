"""What a person's answers buy, with the true labels answering: a spot check, and a budget of labels.

Also how well labels are judged that the rule was not trained on, and whether a required rate holds on the test set.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
import tyro
from sklearn.metrics import f1_score

from benchmarks.frozen_cases import Case, Sources, load_case
from benchmarks.frozen_runs import accuracy, frozen_session, out_of_sample_probabilities, test_logits, training_data
from benchmarks.sessions import silence
from cores_star.cli.process import tune_process
from cores_star.data.dataset import Decision
from cores_star.labels.posterior import UNLABELLED
from cores_star.labels.rates import rate_of
from cores_star.labels.spot_check import draw, recalibrate
from cores_star.methods.on_backbone import stage_one
from cores_star.noise_model.fitted_rule import fit_rule
from cores_star.report.decision_rates import decision_rates
from cores_star.run.calibrating.calibration import calibrate
from cores_star.run.results.label_next import label_next
from cores_star.settings.flat import Settings

_DRAWS = 40
_TEN = [f"cifar10/{labels}/5000" for labels in ("aggregate", "worker1", "worker2", "worker3", "worst")]
Figures = dict[str, float]


def _spot_check(case: Case, seed: int) -> Figures:
    posterior, wrong = fit_rule(case.features, case.labels, case.classes).posterior, case.labels != case.true
    errors, widths, covered, scores = [], [], [], []
    for number in range(_DRAWS):
        answered = np.isin(np.arange(len(wrong)), draw(posterior, np.zeros_like(wrong), number))
        found, remaining = recalibrate(posterior, answered, wrong, answered), wrong[~answered].sum()
        errors.append(abs(found.remaining - remaining) / len(wrong))
        widths.append(float(np.ptp(found.remaining_range)) / len(wrong))
        covered.append(found.remaining_range[0] <= remaining <= found.remaining_range[1])
        scores.append(f1_score(wrong[~answered], posterior.recalibrated(found.slope, found.offset).flagged[~answered]))
    assert posterior.noise_rate_range is not None
    return {
        "Error before": abs(posterior.scores.mean() - wrong.mean()),
        "Error": fmean(errors),
        "Within 2 points": fmean(error <= 0.02 for error in errors),
        "Width before": np.ptp(posterior.noise_rate_range),
        "Width": fmean(widths),
        "Covered": fmean(covered),
        "F1 before": f1_score(wrong, posterior.flagged),
        "F1": fmean(scores),
    }


def _held_out(case: Case, seed: int) -> Figures:
    held, wrong = np.random.default_rng(seed).random(len(case.labels)) < 0.2, case.labels != case.true
    rule = fit_rule(case.features[~held], case.labels[~held], case.classes)

    def flagged(labels: np.ndarray) -> np.ndarray:
        return (
            rule.model.refitted(case.features[held], labels[held]).posterior(case.features[held], labels[held]).flagged
        )

    return {
        "Training F1": f1_score(wrong[~held], rule.posterior.flagged),
        "Held-out F1": f1_score(wrong[held], flagged(case.labels)),
        "Flagged if all are right": flagged(case.true).mean(),
    }


def _active_lab(case: Case, seed: int) -> np.ndarray:
    from cleanlab.multiannotator import get_active_learning_scores

    probabilities, known = out_of_sample_probabilities(case, seed), case.labels != UNLABELLED
    scores, others = np.zeros(len(known)), None if known.all() else probabilities[~known]
    scores[known], scores[~known] = get_active_learning_scores(case.labels[known, None], probabilities[known], others)
    return scores.argsort(stable=True)


def _budget(case: Case, seed: int) -> Figures:
    """The budget is a tenth of the images."""
    data, budget = training_data(case), len(case.labels) // 10

    def trained(answered: np.ndarray) -> tuple[float, np.ndarray]:
        names, labels = [*data.class_names, ""], data.labels.copy()
        decisions = {str(row): Decision("changed", names[case.true[row]], names[labels[row]]) for row in answered}
        labels[answered] = case.true[answered]
        with frozen_session(case, {"seed": seed}, replace(data, labels=labels, decisions=decisions)) as session:
            listed = label_next(
                stage_one(session).posterior, session.inputs.head_features(), session.data.trusted, budget
            )
            return accuracy(case, test_logits(case, session).argmax(1).numpy())["accuracy"], listed

    shuffled = np.random.default_rng(seed + 1).permutation(len(data))
    before, ours = trained(shuffled[:0])
    lists = {
        "Ours": ours,
        "ActiveLab": _active_lab(case, seed)[:budget],
        "Twice as many at random": shuffled[: 2 * budget],
    }
    return {"No answers": before} | {name: trained(rows)[0] for name, rows in lists.items()}


def _required(case: Case, seed: int) -> Figures:
    """Of the second and the third largest class."""
    second, third = np.bincount(case.labels).argsort()[::-1][1:3].tolist()
    asked: dict[str, tuple[Settings, str]] = {
        "Error, at most 5": ({"require.error": 0.05}, "wrong, of the others"),
        "Recall, at least 95": ({"require.recall": f"{second}=0.95"}, f"recall of {second}"),
        "Precision, at least 95": ({"require.precision": f"{third}=0.95"}, f"precision of {third}"),
    }
    figures = {}
    for title, (flags, measured) in asked.items():
        with frozen_session(case, {"seed": seed, **flags}) as session:
            calibrate(session, stage_one(session))
            point, names = session.inputs.classifier.spec.operating_point, session.data.class_names
            assert point is not None
            decided = point.decide(test_logits(case, session).softmax(1)).numpy()
        rates = decision_rates(
            point, decided, case.test_labels, names, lambda hits, among: rate_of(hits[among], among.nonzero()[0])
        )
        figures[title] = rates[measured].value if measured in rates else np.nan
        figures[f"Left to a person for {title.partition(',')[0].lower()}"] = rates["left to a person"].value
    return figures


PARTS: dict[str, tuple[Callable[[Case, int], Figures], list[str]]] = {
    "spot-check": (_spot_check, [*_TEN, "cifar100/human/5000", "clothing/alike10"]),
    "held-out": (_held_out, [_TEN[0], _TEN[-1], "cifar100/human/5000"]),
    "budget": (_budget, [_TEN[-1], "cifar100/human/5000", "cifar100/empty90/5000", "clothing/empty90"]),
    "required": (_required, ["clothing/published", "clothing/alike10"]),
}


def _lines(part: str, cases: list[str], seeds: tuple[int, ...], sources: Sources) -> Iterator[str]:
    for name in cases:
        with silence(), warnings.catch_warnings(action="ignore"):
            runs = [PARTS[part][0](load_case(name, seed, sources), seed) for seed in seeds]
        if name == cases[0]:
            yield f"\n| {part} | {' | '.join(runs[0])} |\n" + "|---" * (len(runs[0]) + 1) + "|"
        yield f"| {name} | {' | '.join(f'{100 * fmean(run[title] for run in runs):.1f}' for title in runs[0])} |"


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    parts: tuple[str, ...] = tuple(PARTS),
    cases: tuple[str, ...] = (),
    seeds: tuple[int, ...] = (0, 1),
) -> None:
    """Cells are per cent. Without `cases`, each part has its own."""
    tune_process()
    torch.set_num_threads(1)
    for part in parts:
        for line in _lines(part, list(cases or PARTS[part][1]), seeds, sources):
            print(line, flush=True)


if __name__ == "__main__":
    tyro.cli(main)
