"""Tables with a row for each vote."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SHORT, clusters, read_csv, run_recipe

from cores_star import CoresStarError
from cores_star.data.dataset import TrainingData
from cores_star.data.sources.registry import list_source
from cores_star.data.votes import Votes, majority, numbered_votes
from cores_star.methods.adaptive_rule import examine
from cores_star.settings.config import DataConfig


def voted(each, seed=0):
    """Six annotators: four careful, one careless, and one who takes class 0 for class 1."""
    features, _, true = clusters([150] * 4, apart=2.5)
    random, ballots = np.random.default_rng(seed), {}
    for row, label in enumerate(true):
        ballots[str(row)] = {}
        for person in random.permutation(6)[:each]:
            vote = random.integers(4) if random.random() < (0.7 if person == 4 else 0.1) else label
            ballots[str(row)][f"p{person}"] = str(1 if person == 5 and label == 0 else vote)
    names, ids = list("0123"), list(ballots)
    labels = np.array([int(majority(ballot)) for ballot in ballots.values()])
    votes = numbered_votes(ballots, ids, names)
    data = TrainingData(
        images=features, labels=labels, ids=np.array(ids), class_names=names, source_size=0, votes=votes
    )
    return examine(features, data), labels, true


@pytest.mark.parametrize("each", [1, 3])
def test_the_consensus_beats_the_majority_and_bad_annotators_are_named(each):
    found, labels, true = voted(each)
    assert (found.posterior.suggested != true).mean() < 0.6 * (labels != true).mean()
    careless, confused, *careful = found.annotators
    assert (careless.name, confused.name) == ("p4", "p5") and confused.confusions[0][:2] == (0, 1)
    assert careless.accuracy == pytest.approx(0.475, abs=0.12) and min(p.accuracy for p in careful) > 0.78


def test_a_table_of_votes_gives_a_row_an_image_and_a_row_an_annotator(photos):
    files = sorted(photos.glob("*/*.png"))
    rows = [f"{file},{file.parent.name},{person}" for file in files for person in ("ann", "=bo")]
    rows += [f"{file},{'red' if number % 2 else 'Skip'},cy" for number, file in enumerate(files)]
    Path("votes.csv").write_text("path,label,annotator\n" + "\n".join(rows))
    run = run_recipe("images", *SHORT, "--data.root", "votes.csv", "--data.unknown", "Skip", "--data.holdout", 0.1)
    issues, people = read_csv(run / "label_issues.csv"), read_csv(run / "annotators.csv")
    assert len(issues) == 34 and all(Path(row["id"]).parent.name == row["suggested_label"] for row in issues)
    assert people[0]["annotator"] == "cy" and " as red" in people[0]["usual_confusions"]
    assert {row["annotator"]: row["votes"] for row in people[1:]} == {"ann": "34", "'=bo": "34"}


def listing_of(text, name="t.csv", **settings):
    Path(name).write_text(text)
    return list_source(Path(name), "--data.root", DataConfig(**settings))[1]


def test_ties_fall_both_ways_but_not_by_the_order_of_the_rows():
    rows = [f"{n}.png,{label},{label}{n}" for n in range(30) for label in "ab"]
    forward, backward = (listing_of("\n".join(["path,label,worker_id", *order])) for order in (rows, rows[::-1]))
    assert forward.labels == backward.labels and set(forward.labels) == {"a", "b"}


def test_two_labels_need_two_annotators_and_the_remedy_works():
    for text in ("path,label,by\n0.png,a,x\n0.png,b,y", "path,label,annotator\n0.png,a,x\n0.png,b,x"):
        with pytest.raises(CoresStarError, match="two labels.*column named annotator"):
            listing_of(text)
    named = listing_of("path,label,by\n0.png,a,x\n0.png,b,y", annotator_column="by")
    assert named.ballots == {"0.png": {"x": "a", "y": "b"}}


def test_label_studios_annotators_each_have_a_vote():
    made = [(1, "a"), (2, "b"), (1, "b"), ({"id": 3, "email": "c@example.org"}, "a")]
    annotations = [{"completed_by": by, "result": [{"value": {"choices": [label]}}]} for by, label in made]
    listing = listing_of(json.dumps([{"data": {"image": "0.png"}, "annotations": annotations}]), "t.json")
    assert listing.ballots == {"0.png": {"1": "b", "2": "b", "c@example.org": "a"}} and listing.labels == ["b"]


def test_votes_follow_their_images_into_a_subset():
    votes = Votes(
        rows=np.array([0, 2, 2, 3]), annotators=np.array([0, 1, 2, 1]), labels=np.arange(4), names=list("xyz")
    )
    kept = votes.of(np.array([1, 2]))
    assert (kept.rows.tolist(), kept.labels.tolist(), kept.names) == ([1, 1], [1, 2], ["y", "z"])
    assert votes.of(np.array([0])) is None
