"""Scores that hold: no leaks, honest intervals, and held-out labels that are judged without flowing back."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, TINY, frozen, metrics_of, read_csv, refusal, run_recipe, same_weights, textured, write_photos
from PIL import ImageEnhance

from cores_star.cli.main import main
from cores_star.data.dataset import Decision, TrainingData
from cores_star.labels.rates import rate_of
from cores_star.run.calibrating.calibration import _least_right


def exposures(objects):
    for number in range(objects):
        for light in (0.8, 1.0, 1.1):
            path = Path(f"photos/{'ab'[number % 2]}/{number}-{light}.png")
            path.parent.mkdir(parents=True, exist_ok=True)
            ImageEnhance.Brightness(textured(number, 48)).enhance(light).save(path)


def objects_in(table):
    return {Path(row["id"]).name.partition("-")[0] for row in read_csv(table)}


@pytest.mark.parametrize("pretrained", [False, True])
def test_a_holdout_keeps_near_copies_together_and_a_restart_keeps_the_holdout(pretrained, tiny_vit):
    exposures(24)
    flags = (*frozen(tiny_vit, "photos"), "--data.image_size", 48) if pretrained else (*SHORT, "--data.root", "photos")
    run = run_recipe("images", *flags, "--data.holdout", 0.25)
    held = objects_in(run / "held_out_issues.csv")
    assert len(held) == 6 and not held & objects_in(run / "label_issues.csv")
    assert metrics_of(run)["held_out"]["accuracy"]["images"] == 18
    assert same_weights(run, run_recipe("images", "--split", run, "--out", "again"))


def test_a_holdout_that_cannot_be_had_is_refused_and_the_remedy_shows_its_leaks(capsys):
    exposures(2)
    flags = (*SHORT, "--data.root", "photos", "--data.holdout", 0.3)
    assert "--data.no_copies_together" in refusal(capsys, "images", *flags)
    run = run_recipe("images", *flags, "--data.no_copies_together")
    assert "every image is a leak" in capsys.readouterr().out and metrics_of(run)["held_out"]["accuracy"] is None


def test_a_group_that_is_in_both_parts_is_a_leak(photos):
    files = sorted(photos.glob("*/*.png"))
    rows = [f"{f},{f.parent.name},{'test' if n % 4 == 0 else 'train'},{max(n, 5)}" for n, f in enumerate(files)]
    Path("t.csv").write_text("\n".join(["path,label,split,patient", *rows]))
    metrics = metrics_of(run_recipe("images", *SHORT, "--data.root", "t.csv", "--data.group_column", "patient"))
    assert (metrics["audit"]["leaked_images"], metrics["held_out"]["accuracy"]["images"]) == (2, 8)


@pytest.mark.parametrize("size", [1, 8])
def test_an_interval_covers_the_truth_however_alike_a_groups_images_are(size):
    random, groups = np.random.default_rng(0), np.arange(60).repeat(size)
    rates = [rate_of((random.random(60) < 0.85)[groups], groups) for _ in range(400)]
    assert 0.92 < np.mean([rate.low <= 0.85 <= rate.high for rate in rates]) < 0.995


def test_held_out_labels_are_judged_in_the_run_and_later_and_change_no_weight(tiny_vit, capsys):
    sizes = {"red": 40, "green": 40, "blue": 40}
    training, test = write_photos(Path("train"), sizes), Path("test")
    for number, file in enumerate(sorted(training.glob("*/*.png"))):
        label = ("red" if file.parent.name != "red" else "blue") if number % 9 == 0 else file.parent.name
        moved = (test if number % 4 == 0 else training) / label / f"{file.parent.name}-{file.name}"
        moved.parent.mkdir(parents=True, exist_ok=True)
        file.rename(moved)
    run = run_recipe("images", *frozen(tiny_vit, training), "--data.test", test)
    main(["evaluate", str(run), str(test)])
    for table in (run / "held_out_issues.csv", Path("evaluation/evaluation_issues.csv")):
        rows = read_csv(table)
        assert list(rows[0]) == list(read_csv(run / "label_issues.csv")[0]) and len(rows) == 30
        assert all(row["suggested_label"] == Path(row["id"]).name.partition("-")[0] for row in rows)
    accuracy = metrics_of(run)["held_out"]["accuracy"]
    assert accuracy["value"] == pytest.approx(26 / 30) and accuracy["low"] < 0.75
    assert json.loads(Path("evaluation/evaluation.json").read_text())["rates"]["accuracy"] == accuracy

    wrong = [row for row in rows if row["flagged"] == "true"]
    lines = [f"{row['id']},{row['suggested_label']},changed,test" for row in wrong]
    Path("decisions.csv").write_text("\n".join(["path,label,review,split", *lines]))
    flags = ("--data.test", test, "--data.review", "decisions.csv", "--out", "again")
    again = run_recipe("images", *frozen(tiny_vit, training), *flags)
    held = metrics_of(again)["held_out"]
    assert same_weights(run, again) and (held["accuracy"], held["reviewed_accuracy"]["value"]) == (accuracy, 1)


def test_a_test_set_that_goes_by_position_is_reviewed_apart_from_the_training_rows(digits_run):
    first = read_csv(digits_run / "held_out_issues.csv")[0]
    lines = f"{first['id']},{first['alternative_label']},changed,test\n396,0,dropped,test\n"
    Path("decisions.csv").write_text("id,label,review,split\n" + lines)
    run = run_recipe("digits", *TINY, "--sieve.rule", "paper", "--data.review", "decisions.csv")
    rows = {row["id"]: row for row in read_csv(run / "held_out_issues.csv")}
    assert len(rows) == 396 and rows[first["id"]]["given_label"] == first["alternative_label"]
    assert not any(row["review"] for row in read_csv(run / "label_issues.csv"))


def test_a_model_cannot_vouch_for_overruling_labels_but_a_spot_check_can():
    """It agrees with 60 labels. It overrules 40, and the soft labels side with it in full."""
    labels, predicted, rows = (np.arange(100) >= 60).astype(int), np.zeros(100, int), np.arange(100)
    data = TrainingData(images=np.zeros((100, 1, 4, 4)), labels=labels, ids=rows, class_names=["a", "b"], source_size=0)
    assert [_least_right(data, rows, predicted, np.ones(100), ambiguity) for ambiguity in (0, 1)] == [100, 60]
    answers = {str(row): Decision("changed", "a", "b", spot_check=True) for row in range(60, 80)}
    checked = replace(data, labels=(rows >= 80).astype(int), decisions=answers)
    assert _least_right(checked, rows, predicted, np.ones(100), 1) == pytest.approx(80 + 20 * 0.1 ** (1 / 20))
