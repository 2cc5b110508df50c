"""Exact and near duplicates among the training images, above all those with conflicting labels."""

from collections import defaultdict
from collections.abc import Container

import numpy as np

from cores_star.auditing.inputs import AuditInputs, members
from cores_star.common.console import counted
from cores_star.labels.posterior import UNLABELLED
from cores_star.report.finding import Finding


def check(inputs: AuditInputs, earlier: dict[str, Finding]) -> Finding:
    data = inputs.data
    groups = [rows for rows in members(inputs.copies[: len(data)]).values() if len(rows) > 1]
    names, conflict = np.full(len(data), "", object), np.zeros(len(data), bool)
    spare, remarks = np.zeros(len(data), bool), dict[int, str]()
    for number, rows in enumerate(groups, 1):
        _best_first(inputs, rows, earlier["quality"].remarks if "quality" in earlier else {})
        names[rows], conflict[rows] = str(number), len(set(data.labels[rows].tolist()) - {UNLABELLED}) > 1
        spare[rows[1:]] = True
        remarks |= dict.fromkeys(rows[1:], f"a copy of {data.ids[rows[0]]}")
    conflicts = sum(bool(conflict[rows[0]]) for rows in groups)
    groups.sort(key=lambda rows: not conflict[rows[0]])
    return Finding(
        title="Duplicates",
        summary=f"{counted(int(spare.sum()), 'spare copy', 'spare copies')} in {counted(len(groups), 'group')}, "
        f"{conflicts:,} with conflicting labels",
        advice="Keep one of each group, unless they are separate shots that the model should see. The first is "
        "the best: no poor picture, with the likeliest label, and then the most pixels.",
        keep_one=True,
        columns={"duplicate_group": names, "conflicting_labels": conflict, "spare_copy": spare},
        remarks=remarks,
        examples=[("Conflicting labels" if conflict[rows[0]] else "Copies", rows) for rows in groups],
        metrics={"duplicate_groups": len(groups), "conflicting_groups": conflicts, "spare_copies": int(spare.sum())},
    )


def _best_first(inputs: AuditInputs, rows: list[int], poor: Container[int]) -> None:
    """Each copy speaks for its label as far as that is probably right."""
    data, scores, support = inputs.data, inputs.posterior.scores, defaultdict[int, float](float)
    for row in rows:
        support[data.labels[row]] += (1 - scores[row].clip(0, 1)) * (data.labels[row] != UNLABELLED)

    sizes = {row: 1 if data.sizes is None else int(data.sizes[row].prod()) for row in rows}

    def worth(row: int) -> tuple[bool, bool, float, int, bool, float]:
        return (
            row not in poor,
            bool(data.trusted[row]),
            support[data.labels[row]],
            sizes[row],
            bool(inputs.posterior.clean[row]),
            -scores[row],
        )

    rows.sort(key=worth, reverse=True)
