"""What a person's answers teach: the spot check, what to label next, Label Studio, and the whole way in a browser."""

import json
import re
import xml.etree.ElementTree as ElementTree
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import clusters, download, frozen, metrics_of, read_csv, run_recipe, write_photos
from playwright.sync_api import expect

import cores_star
from cores_star.cli.main import main
from cores_star.data.dataset import Decision, TrainingData
from cores_star.labels.posterior import LabelPosterior
from cores_star.labels.spot_check import draw, recalibrate
from cores_star.methods.adaptive_rule import examine
from cores_star.report.outcome import Outcome
from cores_star.report.page import write_report
from cores_star.run.results.label_next import label_next
from cores_star.settings.config import Config


def miscalibrated(count, offset, seed=0):
    """A posterior whose log odds are too low by `offset`, and which labels are wrong."""
    random = np.random.default_rng(seed)
    log_odds, labels = random.normal(-4, 2.5, count), np.arange(count) % 2
    scores, wrong = 1 / (1 + np.exp(-log_odds)), random.logistic(size=count) < log_odds + offset
    more = {"alternatives": 1 - labels[:, None], "probabilities": scores[:, None]}
    limits = scores.mean() * np.array([0.6, 1.4])
    return LabelPosterior.from_scores(labels, scores, 0.5, noise_rate_range=limits, **more), wrong


@pytest.mark.parametrize("offset", [0, 1.5, -1])
def test_a_hundred_answers_put_the_share_right_and_their_range_covers_it(offset):
    errors, covered = [], []
    for seed in range(30):
        posterior, wrong = miscalibrated(5000, offset, seed)
        answered = np.isin(np.arange(5000), draw(posterior, np.zeros(5000, bool), seed))
        found, remaining = recalibrate(posterior, answered, wrong, answered), wrong[~answered].sum()
        errors.append(abs(found.remaining - remaining) / 5000)
        covered.append(found.remaining_range[0] <= remaining <= found.remaining_range[1])
    assert answered.sum() == 100 and np.mean(errors) < 0.03 and np.mean(covered) >= 0.8


def test_the_page_reaches_pythons_estimate_and_counts_only_answers_given_in_turn(open_report):
    posterior, wrong = miscalibrated(600, 1.5)
    images = np.zeros((600, 3, 8, 8), np.uint8)
    data = TrainingData(
        images=images, labels=posterior.labels, ids=np.arange(600), class_names=["a", "b"], source_size=0
    )
    history = [{"stage": "sieve", "loss": 1.0}]
    outcome = Outcome(config=Config(), data=data, posterior=posterior, history=history, score_meaning="", sieved=True)
    write_report(Path("report.html"), outcome, {"flagged_share": 0.1, "test_accuracy": None})
    page, drawn = open_report(Path("report.html")), outcome.spot_check[:30]
    page.click("#accept-all")
    expect(page.locator("#estimate")).to_contain_text("labels from all over the ranking")
    page.click("#undo")
    page.click("#spot-check")
    expect(page.locator("#accept-all")).to_be_disabled()
    for row in drawn:
        page.keyboard.press("r" if not wrong[row] else "a" if posterior.flagged[row] else "b")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("r")
    answered, reviewed = (np.isin(np.arange(600), rows) for rows in (drawn, [*drawn, outcome.spot_check[31]]))
    found = recalibrate(posterior, answered, wrong, reviewed)
    expected = "About {:.0f} wrong ones remain ({:.0f} to {:.0f})".format(found.remaining, *found.remaining_range)
    page.reload()
    expect(page.locator("#estimate")).to_contain_text(expected)
    rows = read_csv(download(page, "decisions.csv", "#export"))
    assert len(rows) == 31 and {int(row["id"]) for row in rows if row["spot_check"]} == set(drawn.tolist())


def test_the_next_run_heeds_a_spot_check_and_no_other_answers():
    features, labels, true = clusters([200] * 4, 0.1, apart=2.5)
    data = TrainingData(images=features, labels=labels, ids=np.arange(800), class_names=list("0123"), source_size=0)
    before = examine(features, data).posterior

    def estimate(spot_check):
        """The reviewer finds every label right."""
        rows = draw(before, data.trusted, 0)
        decisions = {str(row): Decision("confirmed", str(labels[row]), "", spot_check) for row in rows}
        posterior = examine(features, replace(data, decisions=decisions)).posterior
        return posterior.scores[~np.isin(np.arange(800), rows)].mean()

    assert estimate(True) < estimate(False) / 3

    fixed = before.ranking[:40]
    decisions = {str(row): Decision("changed", str(true[row]), str(labels[row])) for row in fixed}
    corrected = np.where(np.isin(np.arange(800), fixed), true, labels)
    after = examine(features, replace(data, labels=corrected, decisions=decisions)).posterior
    assert after.clean[fixed].all() and (after.alternatives != corrected[:, None]).all()
    assert after.scores.sum() == pytest.approx(np.delete(before.scores, fixed).sum(), rel=0.35)


def test_the_list_takes_doubtful_images_and_spreads_over_them():
    features = np.eye(10, dtype=np.float32).repeat(5, 0)
    scores, labels = np.where(np.arange(50) < 20, 0.5 - np.arange(50) / 1000, 0.01), np.zeros(50, int)
    posterior = LabelPosterior.from_scores(
        labels, scores, 0.5, alternatives=labels[:, None] + 1, probabilities=scores[:, None]
    )
    assert label_next(posterior, features, np.arange(50) == 0, 4).tolist() == [5, 10, 15, 1]
    assert sorted(label_next(posterior, features, np.arange(50) == 0, 99).tolist()) == list(range(1, 50))


@pytest.fixture
def mislabelled():
    """A table in which a file's folder is its true class. Every eighth label is wrong, and two are missing."""
    files = sorted(write_photos(Path("photos"), {"01": 32, "<b> & c": 32, "d": 32}).glob("*/*.png"))
    labels = [files[(n + 32 * (n % 8 == 0)) % 96].parent.name for n in range(96)]
    frame = pd.DataFrame({"path": files, "label": labels})
    frame.loc[[1, 95], "label"] = None
    return frame


def truth(path):
    return Path(path).parent.name


def test_review_retrain_and_clean_in_a_browser(mislabelled, tiny_vit, open_report):
    mislabelled.to_csv("labels.csv", index=False)
    first = run_recipe("images", *frozen(tiny_vit, "labels.csv"), "--data.holdout", 0.25, "--out", "first")
    held = read_csv(first / "held_out_issues.csv")
    page, wrong = open_report(first / "report.html"), sum(row["flagged"] == "true" for row in held)
    page.click("#accept-all")
    page.select_option("#kind-filter", "unlabelled")
    page.click("#accept-all")
    page.select_option("#kind-filter", "held")
    expect(page.locator("#accept-all")).to_be_disabled()
    for number in range(wrong):
        page.locator(".card").nth(number).get_by_text("Accept").click()
    expect(page.locator("#held-out-score")).to_contain_text(f"100.0% after your review of {wrong}")

    table, decisions = download(page, "corrected.csv"), download(page, "decisions.csv", "#export")
    for name, source in (("a", (table,)), ("b", ("labels.csv", "--data.review", decisions))):
        run = run_recipe("images", *frozen(tiny_vit, source[0]), *source[1:], "--data.holdout", 0.25, "--out", name)
        again = read_csv(run / "held_out_issues.csv")
        assert {Path(row["id"]).name for row in again} == {Path(row["id"]).name for row in held}
        figures = metrics_of(run)["held_out"]
        assert figures["accuracy"] == metrics_of(first)["held_out"]["accuracy"]
        assert figures["accuracy"]["value"] < figures["reviewed_accuracy"]["value"] == 1
    main(["clean", "a", "--out", "cleaned.csv"])
    cleaned = read_csv(Path("cleaned.csv"))
    assert len(cleaned) == 96 and all(row["label"] == truth(row["path"]) for row in cleaned)


def test_dataframes_in_and_out_and_label_studio_there_and_back(mislabelled, tiny_vit):
    settings = {"preset": "pretrained", "model.name": tiny_vit, "model.input_size": 28, "threads": 1, "budget": 5}
    run = cores_star.audit(mislabelled, settings=settings)
    issues = run.label_issues
    assert (issues.suggested_label == issues.id.map(truth)).all() and issues.flagged.sum() == 12
    assert issues.score.dtype == float and len(run.label_next) == 5 and run.annotators is None

    tasks = json.loads((run.folder / "label_studio.json").read_text())
    choices = [choice.get("value") for choice in ElementTree.parse(run.folder / "label_studio.xml").iter("Choice")]
    assert choices[:3] == ["01", "<b> & c", "d"] and len(tasks) >= 13
    assert re.fullmatch(r"/data/local-files/\?d=[\w/%.-]+png", tasks[0]["data"]["image"])
    dropping = [{"value": {"choices": choices[3:]}}]
    answers = [task["predictions"][0]["result"] for task in tasks[:11]] + [dropping]
    for number, task in enumerate(tasks):
        task["annotations"] = [{"completed_by": 1, "result": result} for result in answers[number : number + 1]]
    Path("export.json").write_text(json.dumps(tasks))
    again = cores_star.train(mislabelled, settings=settings | {"data.review": "export.json"}).label_issues
    assert (len(again), (again.review == "confirmed").sum(), again.flagged.sum()) == (95, 11, 0)

    with pytest.raises(cores_star.CoresStarError, match="labels= is for images in memory"):
        cores_star.train("photos", [0, 1])
