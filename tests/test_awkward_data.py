"""Data on which similar tools break."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, coloured_images, metrics_of, read_csv, refusal, run_recipe, write_photos
from safetensors.torch import load_file

from cores_star import CoresStarError, load_split, train
from cores_star.store.split import save_split

QUICK = {"model.width": 8, "sieve.epochs": 4, "consistency.epochs": 2, "threads": 1}


def test_37_images_with_nothing_but_noisy_labels(photos):
    run = run_recipe("images", *SHORT, "--data.root", photos)
    metrics, ids = metrics_of(run), [row["id"] for row in read_csv(run / "label_issues.csv")]
    assert list(metrics["stages"]) == ["sieve", "consistency"] and len(ids) == len(set(ids)) == 37
    assert metrics["test_accuracy"] is None and "detection" not in metrics


def test_poor_evidence_is_admitted_in_the_console_and_the_report(capsys):
    images = np.random.default_rng(0).integers(0, 256, (200, 8, 8, 3), dtype=np.uint8)
    run = train(images, np.arange(200) % 4, settings=QUICK | {"sieve.epochs": 1, "consistency.epochs": 1})
    assert run.metrics["flagged_share"] < 0.02 and run.metrics["evidence"] < 0.6
    for text in (capsys.readouterr().err, (run.folder / "report.html").read_text()):
        assert "evidence is poor" in text or "no better than chance" in text


def test_two_classes():
    images, labels = coloured_images([100, 100])
    labels[::5] ^= 1
    run = train(images, labels, settings=QUICK | {"sieve.epochs": 8})
    flagged = {int(row["id"]) for row in read_csv(run.folder / "label_issues.csv") if row["flagged"] == "true"}
    assert len(flagged ^ set(range(0, 200, 5))) <= 4


def test_no_small_class_is_sieved_away(capsys):
    classes = train(*coloured_images([200, 20, 2]), settings=QUICK).metrics["classes"]
    assert classes["0"]["kept"] >= 190 and classes["1"]["kept"] >= 16 and classes["2"]["kept"] == 2
    assert "2: 2/2" in capsys.readouterr().out


@pytest.mark.parametrize("values", [(0, 1, 3), (1, 2, 3)])
def test_labels_need_not_count_from_zero(values):
    images, labels = coloured_images([20, 20, 20])
    run = train(images, np.array(values)[labels], test=(images, np.array(values)[labels]), settings=QUICK)
    assert run.model.class_names == [str(value) for value in values] and run.metrics["test_accuracy"] > 0.9


def test_a_class_only_in_the_test_set_is_refused_by_name(photos, capsys):
    write_photos(Path("test"), {"red": 1, "purple": 1})
    assert "'purple'" in refusal(capsys, "images", *SHORT, "--data.root", photos, "--data.test", "test")
    images, labels = coloured_images([3, 3])
    with pytest.raises(CoresStarError, match="not among the classes: 7"):
        train(images, labels, test=(images[:1], [7]))


@pytest.mark.parametrize("corrupted", [0, 1, 39, 296])
def test_any_number_of_corrupted_samples_trains(digits_run, corrupted):
    save_split(Path("odd.npz"), dataclasses.replace(load_split(digits_run), clean=np.arange(301) >= corrupted))
    stage = metrics_of(run_recipe("digits", "--split", "odd.npz", "--consistency.reviews", 0))["stages"]["consistency"]
    assert math.isfinite(stage["loss"]) and (stage["loss_consistency"] > 0) == (corrupted > 0)
    assert stage["kept_share"] == (301 - corrupted) / 301  # the share that passes is always logged


def test_batchnorm_keeps_moving_after_an_evaluation(digits_run):
    before, after = map(load_file, sorted((digits_run / "checkpoints").iterdir()))
    means = [name for name in before if name.endswith("running_mean")]
    assert means and all((before[name] != after[name]).any() for name in means)
