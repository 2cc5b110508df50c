"""Flagged images, and those to label next, as Label Studio tasks. Its export is read back as a review."""

import json
import posixpath
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import numpy as np

from cores_star.common.files import write_bytes
from cores_star.data.dataset import Reviewable
from cores_star.data.decisions import DROP_CHOICE, choice_name
from cores_star.data.listing import locate
from cores_star.labels.posterior import LabelPosterior
from cores_star.report.outcome import Outcome

_MOST_FLAGS = 10_000
# Below the image, the choices would be out of sight.
_INTERFACE = """<View>
  <Header value="$note"/>
  <Choices name="choice" toName="image" showInline="true" required="true">
{choices}
  </Choices>
  <Image name="image" value="$image" maxWidth="600px"/>
</View>
"""


def write_tasks(path: Path, outcome: Outcome) -> None:
    """The labelling interface goes beside them. Images that are no files cannot be shown, and get neither."""
    data, posterior, names = outcome.data, outcome.posterior, list(map(choice_name, outcome.data.class_names))
    if data.folder is None:
        return
    flags = _flags(posterior)
    tasks = _tasks(data, posterior, flags, names, "train", "Flagged")
    tasks += _tasks(
        data, posterior, outcome.label_next[~np.isin(outcome.label_next, flags)], names, "train", "In doubt"
    )
    if (held := data.held_out) and outcome.held_out:
        part, judged = "test" if held.name == "test" else "train", outcome.held_out.posterior
        tasks += _tasks(held, judged, _flags(judged), names, part, "Held out, and flagged")
    choices = "\n".join(f"    <Choice value={quoteattr(name)}/>" for name in (*names, DROP_CHOICE))
    write_bytes(path, json.dumps(tasks, indent=1).encode())
    write_bytes(path.with_suffix(".xml"), _INTERFACE.format(choices=choices).encode(errors="replace"))


def _flags(posterior: LabelPosterior) -> np.ndarray:
    return posterior.ranking[: min(int(posterior.flagged.sum()), _MOST_FLAGS)]


def _tasks(
    images: Reviewable, posterior: LabelPosterior, rows: np.ndarray, names: list[str], part: str, reason: str
) -> list[dict[str, Any]]:
    assert images.folder is not None
    ids, suggested, tasks = images.names, posterior.suggested, []
    classes, probabilities = posterior.soft_labels()
    for row in rows.tolist():
        given = [*names, ""][posterior.labels[row]]
        file = posixpath.normpath(locate(images.folder.absolute(), ids[row]).as_posix())
        result = {"from_name": "choice", "to_name": "image", "type": "choices"}
        prediction = {
            "model_version": "cores-star",
            "score": round(float(probabilities[row, classes[row] == suggested[row]].sum()), 4),
            "result": [result | {"value": {"choices": [names[suggested[row]]]}}],
        }
        shown = {
            "image": f"/data/local-files/?d={quote(file.lstrip('/'), errors='surrogateescape')}",
            "note": f"{reason}. Its label is {given}." if given else "It has no label.",
        }
        tasks.append(
            {"data": shown | {"path": ids[row], "previous_label": given, "split": part}, "predictions": [prediction]}
        )
    return tasks
