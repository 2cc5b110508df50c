"""Wrong labels to plant in a case."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.preprocessing import scale

from cores_star.labels.posterior import UNLABELLED


def emptied(true: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    return np.where(random.permutation(len(true)) < share * len(true), UNLABELLED, true)


def swapped(true: np.ndarray, share: float, random: np.random.Generator, families: np.ndarray | None) -> np.ndarray:
    """Images take another image's label: with `families`, from a class of their own family if it has another."""
    labels = true.copy()
    for row in random.permutation(len(labels))[: round(share * len(labels))]:
        other = true != true[row]
        near = other if families is None else other & (families[true] == families[true[row]])
        labels[row] = random.choice(true[near if near.any() else other])
    return labels


def confused(true: np.ndarray, share: float, random: np.random.Generator, features: np.ndarray) -> np.ndarray:
    """A classifier on `features` stands for a person: it errs where it doubts, and towards what it sees."""
    features, seen = scale(features), np.full((len(true), true.max() + 1), 1e-12)
    for fitted, judged in KFold(3, shuffle=True, random_state=0).split(features):
        model = LogisticRegression(alpha=100, tol=1e-3).fit(features[fitted], true[fitted])
        seen[np.ix_(judged, model.classes_)] += model.predict_proba(features[judged])
    seen[np.arange(len(true)), true] = 0
    doubt, labels = seen.sum(1), true.copy()
    for row in random.choice(len(true), round(share * len(true)), replace=False, p=doubt / doubt.sum()):
        labels[row] = random.choice(seen.shape[1], p=seen[row] / doubt[row])
    return labels
