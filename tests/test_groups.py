"""Groups that the user names: how they are read, and that neither folds nor a holdout split one."""

from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, coloured_images, refusal, run_recipe

from cores_star import CoresStarError, load_split, train
from cores_star.data.own_images import load_own_images
from cores_star.labels.groups import assign_folds
from cores_star.settings.config import DataConfig


@pytest.fixture
def table(photos):
    rows = [f"{file},{file.parent.name},p{int(file.stem) // 3}\n" for file in sorted(photos.glob("*/*.png"))]
    Path("table.csv").write_text("path,label,Patient\n" + "".join(rows))
    return "table.csv"


def test_a_group_stays_in_one_fold(table):
    split = load_split(run_recipe("images", *SHORT, "--data.root", table, "--data.group_column", "patient"))
    patients = [int(Path(image).stem) // 3 for image in split.ids]
    assert len(set(zip(patients, split.folds, strict=True))) == len(set(patients)) and len(set(split.folds)) == 5


@pytest.mark.parametrize("seed", range(3))
def test_a_holdout_takes_whole_groups_and_leaves_every_class(table, seed):
    data = load_own_images(DataConfig(root=table, group_column="Patient", holdout=0.25, image_size=8), seed)
    assert not set(data.group_names) & set(data.held_out.group_names)
    assert len(set(data.labels)) == 3 and 6 <= len(data.held_out.labels) <= 13


def test_a_group_column_that_is_not_there_is_refused(table, photos, capsys):
    for root in (table, photos):
        assert "no column 'ward'" in refusal(
            capsys, "images", "--data.root", root, "--data.group_column", "ward", *SHORT
        )


def test_train_takes_groups_and_warns_of_one_that_holds_a_class(capsys):
    images, labels = coloured_images([12, 12])
    settings = {"model.width": 4, "sieve.epochs": 2, "consistency.epochs": 1, "threads": 1}
    run = train(images, labels, groups=["one"] * 12 + ["a", "b", None] * 4, settings=settings)
    assert "nearly all images of '0'" in capsys.readouterr().err and len(set(load_split(run.folder).folds[12::3])) == 1
    with pytest.raises(CoresStarError, match="one group for each of the 24"):
        train(images, labels, groups=["a"], settings=settings)


def test_folds_hold_each_class_in_proportion():
    labels = np.repeat([0, 1, 2], [50, 10, 5])
    folds = assign_folds(np.arange(65), labels)
    assert all(np.bincount(labels[folds == fold]).tolist() == [10, 2, 1] for fold in range(5))
