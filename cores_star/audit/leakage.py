"""Held-out images that also occur in training, and the accuracy without them."""

import numpy as np

from cores_star.audit.material import Material, members
from cores_star.report.finding import Finding


def check(material: Material, earlier: dict[str, Finding]) -> Finding:
    data, held, title = material.data, material.data.held_out, "Leaks"
    twins = np.full(len(data), "", object)
    if held is None:
        return Finding(title=title, summary="not checked: no image is held out", columns={"held_out_copy": twins})
    groups = [rows for rows in members(material.copies).values() if rows[0] < len(data) <= rows[-1]]
    leaked = np.zeros(len(held.labels), bool)
    for rows in groups:
        outside = [row - len(data) for row in rows if row >= len(data)]
        leaked[outside] = True
        twins[rows[: -len(outside)]] = held.ids[outside[0]] if held.ids else str(outside[0])
    summary = f"{int(leaked.sum()):,} of {len(leaked):,} {held.name} images also occur in training"
    accuracy = None if leaked.all() else float(np.mean(material.held_out_predictions == held.labels, where=~leaked))
    return Finding(
        title=title,
        summary=summary + (f"; accuracy without them is {accuracy:.2%}" if groups and accuracy is not None else ""),
        advice="They flatter the accuracy. Take them out of the held-out set.",
        columns={"held_out_copy": twins},
        examples=[("In training and held out", [rows[0], rows[-1]]) for rows in groups],
        metrics={"leaked_images": int(leaked.sum()), "accuracy_without_leaks": accuracy},
    )
