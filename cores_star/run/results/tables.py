"""The CSV files of a finished run."""

import numpy as np

from cores_star.report.outcome import Outcome
from cores_star.store.cells import write_csv
from cores_star.store.issue_table import write_issues
from cores_star.store.run_folder import RunFolder


def write_tables(folder: RunFolder, outcome: Outcome) -> None:
    data, classes = outcome.data, outcome.data.class_names
    of_the_data = (outcome.posterior, data.names, classes, data.trusted, data.folder)
    write_issues(folder.label_issues, *of_the_data)
    if len(outcome.label_next):
        write_issues(folder.label_next, *of_the_data, outcome.label_next)
    if (held := data.held_out) and outcome.held_out:
        write_issues(folder.held_out_issues, outcome.held_out.posterior, held.names, classes, held.trusted, held.folder)
    _write_image_issues(folder, outcome)
    if outcome.annotators:
        rows = (
            (person.name, person.votes, f"{person.accuracy:.3f}", person.confusions_in_words(classes))
            for person in outcome.annotators
        )
        write_csv(folder.annotators, ("annotator", "votes", "estimated_accuracy", "usual_confusions"), rows)


def _write_image_issues(folder: RunFolder, outcome: Outcome) -> None:
    columns = {"id": outcome.data.ids, "label": np.array([*outcome.data.class_names, ""], object)[outcome.data.labels]}
    columns |= {name: values for finding in outcome.findings.values() for name, values in finding.columns.items()}
    cells = [
        map(("false", "true").__getitem__, values.tolist()) if values.dtype == bool else values
        for values in columns.values()
    ]
    write_csv(folder.image_issues, list(columns), zip(*cells, strict=True))
