"""Several annotators: our consensus and our ranking of them, beside the majority, Dawid-Skene and CROWDLAB."""

import csv
import warnings
from dataclasses import replace

import numpy as np
import torch
import tyro
from scipy.stats import spearmanr

from benchmarks.frozen_cases import Case, Sources, load_case
from benchmarks.frozen_runs import out_of_sample_probabilities, training_data
from benchmarks.sessions import silence
from cores_star.cli.process import tune_process
from cores_star.data.votes import Votes, majority
from cores_star.methods.adaptive_rule import examine

_ROUNDS, _BATCH = 30, 5
_WORKERS = "side_info_cifar100N.csv"

Found = tuple[np.ndarray, np.ndarray]
"""Each image's class, and each annotator's quality."""


def _votes(name: str, count: int, seed: int, sources: Sources) -> tuple[Case, Votes]:
    if name == "cifar10":
        cases = [load_case(f"cifar10/worker{number}/{count}", seed, sources) for number in (1, 2, 3)]
        rows, annotators = np.tile(np.arange(len(cases[0].labels)), 3), np.arange(3).repeat(len(cases[0].labels))
        labels = np.concatenate([case.labels for case in cases])
        return cases[0], Votes(rows=rows, annotators=annotators, labels=labels, names=list("123"))
    case = load_case(f"cifar100/human/{count}", seed, sources)
    workers = np.array([row["Worker-id"] for row in csv.DictReader((sources.labels / _WORKERS).open())])
    names, annotators = np.unique(workers.repeat(_BATCH)[case.rows], return_inverse=True)
    return case, Votes(rows=np.arange(len(case.rows)), annotators=annotators, labels=case.labels, names=names.tolist())


def _majority(case: Case, votes: Votes, seed: int) -> Found:
    ballots: list[dict[str, str]] = [{} for _ in case.labels]
    for row, annotator, label in zip(votes.rows, votes.annotators, votes.labels, strict=True):
        ballots[row][str(annotator)] = str(label)
    labels = np.array([int(majority(ballot)) for ballot in ballots])
    return labels, _agreement(votes, labels)


def _agreement(votes: Votes, labels: np.ndarray) -> np.ndarray:
    return np.bincount(votes.annotators, labels[votes.rows] == votes.labels) / np.bincount(votes.annotators)


def _dawid_skene(case: Case, votes: Votes, seed: int) -> Found:
    truth = np.zeros((len(case.labels), case.classes))
    np.add.at(truth, (votes.rows, votes.labels), 1)
    for _ in range(_ROUNDS):
        truth /= truth.sum(1, keepdims=True)
        confusions = np.full((len(votes.names), case.classes, case.classes), 0.01)  # [annotator, label, class]
        np.add.at(confusions, (votes.annotators, votes.labels), truth[votes.rows])
        confusions /= confusions.sum(1, keepdims=True)
        truth = np.tile(truth.mean(0), (len(truth), 1))
        np.multiply.at(truth, votes.rows, confusions[votes.annotators, votes.labels])
    return truth.argmax(1), _agreement(votes, truth.argmax(1))


def _crowdlab(case: Case, votes: Votes, seed: int) -> Found:
    import pandas as pd
    from cleanlab.multiannotator import get_label_quality_multiannotator

    table = np.full((len(case.labels), len(votes.names)), np.nan)
    table[votes.rows, votes.annotators] = votes.labels
    probabilities = out_of_sample_probabilities(replace(case, labels=_majority(case, votes, seed)[0]), seed)
    if single := len(votes.rows) == len(table):  # it refuses a table in which no image has two votes
        table = np.column_stack([table, np.where(np.arange(len(table)) == 0, votes.labels[0], np.nan)])
    found = get_label_quality_multiannotator(pd.DataFrame(table), probabilities)
    # Without overlap its annotator quality is NaN. The half of it that remains is the mean quality of the labels.
    quality = found["detailed_label_quality"].mean() if single else found["annotator_stats"].sort_index().iloc[:, 0]
    return found["label_quality"]["consensus_label"].to_numpy(), quality.to_numpy()[: len(votes.names)]


def _ours(case: Case, votes: Votes, seed: int) -> Found:
    data = replace(training_data(case), labels=_majority(case, votes, seed)[0], votes=votes)
    found = examine(case.features, data)
    accuracies = {person.name: person.accuracy for person in found.annotators}
    return found.posterior.suggested, np.array([accuracies[name] for name in votes.names])


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    sets: tuple[str, ...] = ("cifar10", "cifar100"),
    images: int = 20_000,
    seed: int = 0,
    fewest_votes: int = 20,
) -> None:
    """CIFAR-100N's workers are in side_info_cifar100N.csv, beside the labels. Those with `fewest_votes` are ranked."""
    tune_process()
    torch.set_num_threads(1)
    methods = {"ours": _ours, "majority": _majority, "Dawid-Skene": _dawid_skene, "CROWDLAB": _crowdlab}
    print("| Set | Method | Consensus right (%) | Rank correlation of annotators |\n" + "|---" * 4 + "|")
    for name in sets:
        case, votes = _votes(name, images, seed, sources)
        ranked = np.bincount(votes.annotators) >= fewest_votes
        # By the votes alone, nothing can be said of an image that has one.
        for method in methods if len(votes.rows) > len(case.labels) else ("ours", "CROWDLAB"):
            with silence(), warnings.catch_warnings(action="ignore"):
                labels, quality = methods[method](case, votes, seed)
                correlation = spearmanr(quality[ranked], _agreement(votes, case.true)[ranked])[0]
            print(f"| {name} | {method} | {100 * (labels == case.true).mean():.1f} | {correlation:.3f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
