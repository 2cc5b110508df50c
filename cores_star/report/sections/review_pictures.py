"""Which images the review shows pictures of, and how large, within a fixed share of the page's size."""

import math

import numpy as np

from cores_star.report.outcome import Outcome
from cores_star.report.thumbnails import thumbnails

_LEAST_SIDE, _MOST_SIDE, _TYPICAL_SIDE = 128, 448, 80
_TRIAL_SIDE, _TRIAL_IMAGES = 224, 24
_MOST, _UNFLAGGED, _REMARKED, _SHARED_BETWEEN_CLASSES = 6000, 100, 300, 500
_SMALL_SIDE, _SMALL_SHARE, _MOST_SMALL = 96, 0.25, 1500
_TYPICAL, _MOST_TYPICAL = 3, 600


def suspect_pictures(outcome: Outcome, budget: int) -> dict[int, str]:
    """By row, `budget` characters at most. Other images follow the likely ones, smaller, and held-out ones first."""
    made = _large_pictures(outcome, _by_priority(outcome), round((1 - _SMALL_SHARE) * budget))
    held = len(outcome.data) + outcome.held_out.posterior.ranking if outcome.held_out else np.zeros(0, int)
    rows = np.concatenate([held, outcome.posterior.ranking])
    others = rows[~np.isin(rows, list(made))][:_MOST_SMALL].tolist()
    return made | _within(thumbnails(outcome, others, _SMALL_SIDE), others, budget - sum(map(_size, made.values())))


def _size(picture: str) -> int:
    return len(picture) + 12  # with its row and its quotes


def _within(made: dict[int, str], rows: list[int], budget: int) -> dict[int, str]:
    sizes = np.cumsum([_size(made[row]) for row in rows])
    return {row: made[row] for row in rows[: sizes.searchsorted(budget)]}


def _large_pictures(outcome: Outcome, rows: list[int], budget: int) -> dict[int, str]:
    """The fewer there are, the larger."""
    trial = thumbnails(outcome, rows[:_TRIAL_IMAGES], _TRIAL_SIDE)
    each = sum(map(len, trial.values())) / len(trial)
    side = min(max(round(0.9 * _TRIAL_SIDE * math.sqrt(budget / len(rows) / each)), _LEAST_SIDE), _MOST_SIDE)
    return _within(thumbnails(outcome, rows, side), rows, budget)


def typical_pictures(outcome: Outcome) -> dict[int, list[str]]:
    """By class. Of very many classes, those that the most suspect images are given or suggested."""
    if outcome.typicality is None:
        return {}
    top = outcome.posterior.ranking[:_MOST]
    involved = np.stack([outcome.data.labels[top], outcome.posterior.best_alternative[top]], 1).ravel().tolist()
    classes = [label for label in dict.fromkeys([*involved, *range(outcome.data.classes)]) if label >= 0]
    each, kept = min(max(_MOST_TYPICAL // len(classes), 1), _TYPICAL), outcome.posterior.clean.nonzero()[0]
    groups = _by_label(outcome, kept[(-outcome.typicality[kept]).argsort(stable=True)])
    chosen = {label: groups[label][:each].tolist() for label in classes[:_MOST_TYPICAL]}
    made = thumbnails(outcome, (row for rows in chosen.values() for row in rows), _TYPICAL_SIDE)
    return {label: [made[row] for row in rows] for label, rows in chosen.items()}


def _by_label(outcome: Outcome, rows: np.ndarray) -> list[np.ndarray]:
    """Each class's share of `rows`, in their order. The unlabelled come last, at -1."""
    labels = outcome.data.labels[rows] % (outcome.data.classes + 1)
    return np.split(
        rows[labels.argsort(stable=True)], np.bincount(labels, minlength=outcome.data.classes + 1).cumsum()[:-1]
    )


def _by_priority(outcome: Outcome) -> list[int]:
    """The top of the ranking, the top of each class and of each list, so that no filter is blank, then the rest."""
    ranking, groups = outcome.posterior.ranking, _by_label(outcome, outcome.posterior.ranking)
    per_class = min(max(_SHARED_BETWEEN_CLASSES // len(groups), 1), 6)
    in_turn = [rows[place : place + 1] for place in range(per_class) for rows in groups]
    remarked = ranking[np.isin(ranking, list(outcome.remarks))][:_REMARKED]
    rest = [ranking[: min(outcome.posterior.flagged.sum() + _UNFLAGGED, _MOST)], groups[-1][:_UNFLAGGED]]
    lists = [outcome.spot_check, outcome.label_next[:_UNFLAGGED]]
    if outcome.held_out:
        lists.append(len(ranking) + outcome.held_out.posterior.ranking[:_UNFLAGGED])
    rows = np.concatenate([ranking[:_UNFLAGGED], *in_turn, *lists, remarked, *rest])
    return list(dict.fromkeys(rows.tolist()))[:_MOST]
