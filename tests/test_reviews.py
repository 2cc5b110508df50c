"""Tables that come back from a person, and the cleaned set: no label is harmed, and every image is accounted for."""

import csv
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, read_csv, refusal, run_recipe, write_photos
from hypothesis import example, given, strategies as st

from cores_star import CoresStarError
from cores_star.auditing import duplicates
from cores_star.auditing.inputs import AuditInputs
from cores_star.cli.main import main
from cores_star.commands.cleaning import Choices, clean
from cores_star.data.choosing import list_training
from cores_star.data.dataset import TrainingData
from cores_star.data.listing import locate, tidy_label
from cores_star.labels.posterior import LabelPosterior
from cores_star.report.finding import Finding
from cores_star.settings.config import DataConfig
from cores_star.store.cells import write_csv


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run with a holdout, on classes that a spreadsheet would retype. Four labels are wrong, and one file a copy."""
    home = tmp_path_factory.mktemp("reviews")
    photos = write_photos(home / "photos", {"01": 30, "1-2": 30, "blue": 30})
    for number in range(4):
        (photos / f"01/{number:03}.png").rename(photos / f"blue/wrong{number}.png")
    for number in range(3):
        shutil.copy(photos / "1-2/040.png", photos / f"1-2/copy{number}.png")
    run_recipe(
        "images", *SHORT, "--sieve.epochs", 6, "--data.root", photos, "--data.holdout", 0.1, "--out", home / "run"
    )
    return home


@pytest.fixture
def run(finished):
    return Path(shutil.copytree(finished / "run", "run"))


def cleaned(*flags):
    Path("out.csv").unlink(missing_ok=True)
    main(["clean", "run", "--out", "out.csv", *flags])
    return {Path(row["path"]).name: row["label"] for row in read_csv(Path("out.csv"))}


def test_clean_accounts_for_every_image_and_keeps_copies_unless_asked(run, capsys):
    flagged = [row for row in read_csv(run / "label_issues.csv") if row["flagged"] == "true"]
    kept = cleaned()
    assert len(flagged) >= 3 and len(kept) == 93 - len(flagged)
    assert f"Left out: {len(flagged)} flagged." in capsys.readouterr().out
    held = {Path(row["path"]).name for row in read_csv(Path("out.csv")) if row["split"] == "holdout"}
    assert held == {Path(row["id"]).name for row in read_csv(run / "held_out_issues.csv")}
    assert len(cleaned("--drop", "spare_copy")) < len(kept)


def test_the_runs_tables_as_a_spreadsheet_saves_them(run):
    before = cleaned("--drop", "spare_copy", "--flagged", "relabel")
    for table in ("label_issues.csv", "image_issues.csv", "held_out_issues.csv"):
        rows = read_csv(run / table)
        retyped = {"true": "TRUE", "false": "FALSCH", "01": "1"}
        with (run / table).open("w", newline="", encoding="utf-16") as file:
            lines = [[retyped.get(cell, cell) for cell in row.values()] for row in reversed(rows)]
            csv.writer(file, delimiter=";").writerows([rows[0], *lines])
    assert cleaned("--drop", "spare_copy", "--flagged", "relabel") == before and "01" in before.values()


def test_a_label_corrected_in_the_runs_table_without_a_mark_is_kept(run, capsys):
    rows = read_csv(run / "label_issues.csv")
    rows[0]["given_label"] = "01"
    write_csv(run / "label_issues.csv", list(rows[0]), [row.values() for row in rows])
    assert cleaned()[Path(rows[0]["id"]).name] == "01" and "differ without a mark" in capsys.readouterr().err


def test_clean_follows_images_that_have_moved(run, finished, capsys):
    before = cleaned()
    (finished / "photos").rename(finished / "moved")
    try:
        with pytest.raises(SystemExit):
            cleaned()
        assert "--data.images" in capsys.readouterr().err
        assert cleaned("--data.images", str(finished / "moved")) == before
        assert all(Path(row["path"]).is_file() for row in read_csv(Path("out.csv")))
    finally:
        (finished / "moved").rename(finished / "photos")


def with_review(finished, *rows):
    write_csv(Path("review.csv"), ("path", "label", "review", "previous_label"), [(*row, "") for row in rows])
    return list_training(DataConfig(root=str(finished / "photos"), review="review.csv"))[1]


def test_a_review_finds_moved_images_and_names_what_it_skips(finished):
    listing = with_review(
        finished,
        ("C:\\old\\photos\\blue\\wrong0.png", "1", "changed"),
        ("/old/photos/blue/deleted.png", "blue", "confirmed"),
        ("/old/photos/blue/renamed.png", "blue", "dropped"),
    )
    assert {image: made.label for image, made in listing.decisions.items()} == {"blue/wrong0.png": "01"}
    assert "2 decisions" in listing.warnings[0] and "renamed.png" in listing.warnings[0]


@pytest.mark.parametrize(
    ("label", "mark", "message"),
    [
        ("02-Jan", "changed", "wrong0.png in review.csv has the label '02-Jan'"),
        ("2026-01-02 00:00:00", "changed", "Format the column as text"),
        ("blue", "droped", "'droped' for blue/wrong0.png"),
    ],
)
def test_a_cell_that_cannot_be_meant_is_named(finished, label, mark, message):
    with pytest.raises(CoresStarError, match=message):
        with_review(finished, ("blue/wrong0.png", label, mark))


@pytest.mark.parametrize("flags", [("--noise.kind", "pair"), ("--data.labels", "labels.npy")])
def test_reviewed_labels_are_not_overwritten(finished, flags, capsys):
    with_review(finished, ("blue/wrong0.png", "01", "changed"))
    message = refusal(
        capsys, "images", *SHORT, "--data.root", finished / "photos", "--data.review", "review.csv", *flags
    )
    assert f"{flags[0]} would overwrite" in message


def test_an_edited_result_is_kept_aside_and_an_untouched_one_is_replaced(run, finished, capsys):
    command = ["predict", "run", str(finished / "photos/01")]
    main(command)
    main([*command, "--top_k", "2"])
    assert not list(Path().glob("*earlier*"))
    edited = Path("predictions.csv").read_text() + "my note\n"
    Path("predictions.csv").write_text(edited)
    main(command)
    assert Path("predictions.earlier-1.csv").read_text() == edited and "earlier-1" in capsys.readouterr().err


def test_of_copies_with_conflicting_labels_the_likelier_label_stays():
    labels, scores = np.array([0, 0, 0, 1, 1]), np.array([0.01, 0.0, 0.02, 0.22, 0.9])
    data = TrainingData(
        images=np.zeros((5, 1, 4, 4), np.uint8),
        labels=labels,
        ids=np.arange(5),
        class_names=["defect", "free"],
        source_size=5,
        sizes=np.array([[9, 9]] * 3 + [[99, 99]] * 2),
    )
    inputs = AuditInputs(
        data=data,
        posterior=LabelPosterior.from_scores(labels, scores, 0.5),
        features=np.eye(5, dtype="f"),
        in_sample=False,
    )
    assert duplicates.check(inputs, {}).columns["spare_copy"].tolist() == [True, False, True, True, True]
    tiny = {"quality": Finding(title="", summary="", remarks=dict.fromkeys(range(3), "tiny"))}
    assert duplicates.check(inputs, tiny).columns["spare_copy"].tolist() == [True, True, True, False, True]


AWKWARD = [
    "a/b",
    "a%2Fb",
    "train",
    "test",
    "CON",
    "猫" * 90,
    "no_label",
    ".hidden",
    "=1+1",
    "a;b",
    'say "hi"',
    "x.png",
    "01",
]
TEXT = st.text(st.characters(categories=["L", "N", "P", "S", "Zs"]), min_size=1, max_size=8)
CLASSES = (st.sampled_from(AWKWARD) | TEXT).map(tidy_label).filter(bool)
STEMS = st.sampled_from(["x", "X", "2-x", "x-2", " x", "metadata", "=x", "#x"]) | TEXT.filter(
    lambda text: not set(text) & set("/\\.")
)
ROWS = st.lists(st.tuples(STEMS, CLASSES, st.sampled_from(["", "confirmed", "dropped"])), min_size=1, max_size=8)


@given(ROWS, st.sampled_from(["out", "out.csv"]))
@example([("x", name, "") for name in AWKWARD], "out")
@example([(stem, "a", "confirmed") for stem in ("x", "x", "2-x", "x-2", " x")], "out")
def test_what_clean_writes_reads_back_the_same(rows, out):
    rows = [("first", "a", ""), *rows]
    with tempfile.TemporaryDirectory() as scratch:
        home, ids = Path(scratch), [f" in {number}/{stem}.png" for number, (stem, _, _) in enumerate(rows)]
        for number, image in enumerate(ids):
            (home / "photos" / image).parent.mkdir(parents=True)
            (home / "photos" / image).write_text(str(number))
        lines = [
            (image, label, label, "false", mark, home / "photos")
            for image, (_, label, mark) in zip(ids, rows, strict=True)
        ]
        write_csv(
            home / "run/label_issues.csv",
            ("id", "given_label", "suggested_label", "flagged", "review", "folder"),
            lines,
        )
        write_csv(home / "run/image_issues.csv", ("id", "label"), [line[:2] for line in lines])
        (home / "run/metrics.json").write_text(json.dumps({"classes": {row[1]: {} for row in rows}, "audit": {}}))
        clean(home / "run", home / out, Choices(review=None, flagged="drop", faults=(), images=None, encoding=None))

        back = list_training(DataConfig(root=str(home / out)))[1]
        found = {
            int(locate(back.folder, image).read_text()): (label, image in back.decisions)
            for image, label in zip(back.ids, back.labels, strict=True)
        }
    assert found == {number: (label, bool(mark)) for number, (_, label, mark) in enumerate(rows) if mark != "dropped"}


def test_paths_that_are_spelt_anew_keep_their_flags_and_deleted_rows_are_named(run, capsys):
    before, rows = cleaned(), read_csv(run / "label_issues.csv")
    lines = [(row | {"id": row["id"].replace("/", "\\")}).values() for row in rows[:-1]]
    write_csv(run / "label_issues.csv", list(rows[0]), lines)
    assert cleaned() == before and rows[-1]["id"] in capsys.readouterr().err
