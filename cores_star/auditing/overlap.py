"""Pairs of classes whose images are so mixed that they may be one class."""

import numpy as np
from scipy.sparse import coo_array, triu

from cores_star.auditing.inputs import AuditInputs
from cores_star.common.errors import listed
from cores_star.labels.posterior import UNLABELLED
from cores_star.report.finding import Finding

_LEAST_MIXING = 0.75  # 1: an image's neighbours carry either label as if by chance
_LEAST_INSIDE = 0.6  # the share of neighbours in either class; poor features mix all classes
_FEWEST_IMAGES, _SHOWN = 10, 4


def check(inputs: AuditInputs, earlier: dict[str, Finding]) -> Finding:
    data, neighbours = inputs.data, inputs.neighbours[0][: len(inputs.data)]
    labels = _corrected(inputs)
    theirs = np.append(labels, UNLABELLED).astype(np.int32)[neighbours.clip(max=len(data))]
    known = (theirs != UNLABELLED) & data.labelled[:, None]
    own = np.broadcast_to(labels[:, None].astype(np.int32), theirs.shape)[known]
    links = coo_array((np.ones(len(own), np.float32), (own, theirs[known])), (data.classes,) * 2).tocsr()
    across, within, totals = triu(links + links.T, 1), links.diagonal(), links.sum(1)
    a, b = across.row, across.col
    sizes = np.bincount(labels[data.labelled], minlength=data.classes)
    inside = across.data + within[a] + within[b]
    mixing = across.data / inside / (2 * sizes[a] * sizes[b] / (sizes[a] + sizes[b]) ** 2)
    found = (mixing > _LEAST_MIXING) & (inside > _LEAST_INSIDE * (totals[a] + totals[b]))
    found &= np.minimum(sizes[a], sizes[b]) >= _FEWEST_IMAGES
    pairs = [(int(a[at]), int(b[at])) for at in sorted(found.nonzero()[0], key=lambda at: -mixing[at])]
    names, partners = data.class_names, np.full(data.classes + 1, "", object)
    for first, second in reversed(pairs):
        partners[first], partners[second] = names[second], names[first]
    captions = [f"{names[first]} and {names[second]}" for first, second in pairs]
    shown = [[row for label in pair for row in (data.labels == label).nonzero()[0][:_SHOWN].tolist()] for pair in pairs]
    return Finding(
        title="Classes that may be one",
        summary=listed(captions, 3, "; ") or "none",
        advice="The model cannot tell them apart. Merge them if they mean the same.",
        columns={"overlapping_class": partners[data.labels]},
        examples=list(zip(captions, shown, strict=True)),
        metrics={"overlapping_classes": [[names[label] for label in pair] for pair in pairs]},
    )


def _corrected(inputs: AuditInputs) -> np.ndarray:
    """Wrong labels mix classes too, so flagged ones are put right. A class that is mostly flagged may be the other."""
    labels, posterior = inputs.data.labels, inputs.posterior
    if posterior.alternatives is None:
        return labels
    kept = np.bincount(labels[posterior.clean], minlength=inputs.data.classes)
    stands = kept >= _FEWEST_IMAGES
    return np.where(posterior.flagged & stands[labels], posterior.best_alternative, labels)
