"""Images of no known class. Class means serve better than neighbours: foreign images are each other's neighbours."""

import numpy as np

from cores_star.auditing.class_means import least_likeness
from cores_star.auditing.inputs import AuditInputs
from cores_star.common.console import counted
from cores_star.report.finding import Finding

_FEWEST_IN_A_CLASS = 3  # the images of a smaller class have nothing to be like


def check(inputs: AuditInputs, earlier: dict[str, Finding]) -> Finding:
    data, title = inputs.data, "Of no known class"
    if inputs.in_sample:  # a network that knows only these classes sees one of them in everything
        columns = {"outlier": np.zeros(len(data), bool), "likeness": np.full(len(data), "")}
        return Finding(title=title, summary="not checked: it needs --preset pretrained", columns=columns)
    likeness = inputs.typicality[1]
    sizes = np.append(np.bincount(data.labels[data.labelled], minlength=data.classes), len(data))
    outlier = likeness < least_likeness(likeness)
    outlier &= (sizes[data.labels] >= _FEWEST_IN_A_CLASS) & ~data.trusted
    outlier[list(earlier["quality"].remarks)] = False
    rows = sorted(outlier.nonzero()[0].tolist(), key=likeness.__getitem__)
    return Finding(
        title=title,
        summary=counted(len(rows), "image"),
        advice="They look like none of the classes. Drop those that no label fits; some may only be unusual.",
        columns={"outlier": outlier, "likeness": likeness.round(3)},
        remarks=dict.fromkeys(rows, "of no known class"),
        examples=[("Least like any class first", rows)] if rows else [],
        metrics={"outliers": len(rows)},
    )
