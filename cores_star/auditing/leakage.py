"""Held-out images that also occur in training, and the accuracy without them."""

import numpy as np

from cores_star.auditing.inputs import AuditInputs, members
from cores_star.report.finding import Finding


def check(inputs: AuditInputs, earlier: dict[str, Finding]) -> Finding:
    data, held, title = inputs.data, inputs.data.held_out, "Leaks"
    held_out_copy = np.full(len(data), "", object)
    if held is None:
        return Finding(
            title=title, summary="not checked: no image is held out", columns={"held_out_copy": held_out_copy}
        )
    groups = [rows for rows in members(inputs.copies).values() if rows[0] < len(data) <= rows[-1]]
    leaked = inputs.leaked
    for rows in groups:
        outside = [row - len(data) for row in rows if row >= len(data)]
        names = [held.ids[row] if held.ids else str(row) for row in outside]
        held_out_copy[rows[: -len(outside)]], held_out_copy[rows[0]] = names[0], " | ".join(names)
    summary = f"{int(leaked.sum()):,} of {len(leaked):,} {held.name} images also occur in training"
    summary += ", or share a group with it" * (held.group_names is not None)
    accuracy = None if leaked.all() else float(np.mean(inputs.held_out_predictions == held.labels, where=~leaked))
    flattered = accuracy is None or np.mean(inputs.held_out_predictions == held.labels) > accuracy
    effect = "They flatter the accuracy" if flattered else "They do not raise the accuracy here, but test nothing new"
    return Finding(
        title=title,
        summary=summary
        + (f"; accuracy without them is {accuracy:.2%}" if leaked.any() and accuracy is not None else ""),
        advice=f"{effect}. Drop the training copies, or take the others out of the held-out set.",
        columns={"held_out_copy": held_out_copy},
        examples=[("In training and held out", rows) for rows in groups],
        metrics={"leaked_images": int(leaked.sum()), "accuracy_without_leaks": accuracy},
    )
