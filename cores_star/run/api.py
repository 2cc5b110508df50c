"""Training from Python."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from cores_star.common.errors import CoresStarError
from cores_star.data.sources.in_memory import from_memory
from cores_star.models.classifier import Classifier, load_model
from cores_star.run.frames import names_files, read_frame, saved_table
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.choices import CUSTOM_MODEL
from cores_star.settings.flat import flatten
from cores_star.store.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """Its tables are DataFrames of the files of the same names, and None where the run has none."""

    folder: Path
    metrics: dict[str, Any]
    model: Classifier
    """The exported model, in eval mode."""

    @property
    def label_issues(self) -> "pd.DataFrame | None":
        return read_frame(RunFolder(self.folder).label_issues)

    @property
    def held_out_issues(self) -> "pd.DataFrame | None":
        return read_frame(RunFolder(self.folder).held_out_issues)

    @property
    def image_issues(self) -> "pd.DataFrame | None":
        return read_frame(RunFolder(self.folder).image_issues)

    @property
    def annotators(self) -> "pd.DataFrame | None":
        return read_frame(RunFolder(self.folder).annotators)

    @property
    def label_next(self) -> "pd.DataFrame | None":
        return read_frame(RunFolder(self.folder).label_next)


def train(
    images: Any,
    labels: Any = None,
    *,
    network: nn.Module | None = None,
    test: Any = None,
    class_names: Sequence[str] | None = None,
    groups: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Run:
    """Train on noisy labels, and write the same folder as a recipe does.

    Args:
        images: An array or tensor, uint8 or float in [0, 1], or a Dataset of (image, label) pairs. Or files: a path,
            as --data.root takes, or a DataFrame with the columns of such a table.
        labels: Numbers or names. -1 and None mark unlabelled images.
        network: Your own, from float images in [0, 1] to one logit per class. It is trained in place, on a GPU
            if there is one, and stays there.
        test: Held-out (images, labels), or a Dataset. Beside files, a path or a DataFrame.
        class_names: In the order of the logits. Default: the sorted distinct labels.
        groups: Each image's patient, video or batch. A label is judged by the other groups' labels alone.
        settings: Recipe flags by name, such as `{"sieve.epochs": 10}`.
    """
    in_files = names_files(images)
    recipe = {"data.name": "images" if in_files else "arrays"}
    chosen = flatten(settings or {}) | recipe
    if in_files:
        chosen = _file_settings(images, test, labels=labels, class_names=class_names, groups=groups) | chosen
    if network is not None:
        chosen["model.name"] = CUSTOM_MODEL
    elif chosen.get("model.name") == CUSTOM_MODEL:
        raise CoresStarError("A custom model needs an instance as `network`.")
    out = None if out is None else Path(out)
    config = resolve_run(recipe, chosen, None, out, resume)
    given = None if in_files else from_memory(images, labels, test, class_names, groups)
    folder, metrics = run(config, out, resume, given=given, network=network)
    return Run(folder, metrics, load_model(folder, network))


def audit(
    images: Any,
    labels: Any = None,
    *,
    test: Any = None,
    class_names: Sequence[str] | None = None,
    groups: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
) -> Run:
    """Find wrong labels, duplicates, foreign images and poor pictures. It is `train` without stage two."""
    settings = {**(settings or {}), "method": "cores"}
    return train(
        images, labels, test=test, class_names=class_names, groups=groups, settings=settings, out=out, resume=resume
    )


def _file_settings(images: Any, test: Any, **for_arrays: Any) -> dict[str, Any]:
    if given := [name for name, value in for_arrays.items() if value is not None]:
        raise CoresStarError(
            f"{given[0]}= is for images in memory. With files, the folders or the table's columns say that; "
            'choose columns with settings such as {"data.label_column": "species", "data.group_column": "patient"}.'
        )
    if test is not None and not names_files(test):
        raise CoresStarError("Beside files, test= takes a path or a DataFrame of paths and labels.")
    settings: dict[str, Any] = {}
    for table, home, source in (("data.root", "data.images", images), ("data.test", "data.test_images", test)):
        if isinstance(source, str | os.PathLike):
            settings[table] = source
        elif source is not None:
            # Without an absolute path, or a run's folder column, its paths start from the working folder.
            anchored = any(Path(str(cell)).is_absolute() for cell in source.head(1).to_numpy().ravel())
            settings |= {table: saved_table(source)} | ({} if anchored else {home: Path.cwd()})
    return settings
