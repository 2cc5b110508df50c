"""After a run: retraining on a review, ONNX, predictions, evaluation, trackers, and one's own model's labels."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import BRIEF, SHORT, TINY, metrics_of, read_csv, refusal, run_recipe, write_photos
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from cores_star import CoresStarError, find_label_issues, load_model, load_split, train
from cores_star.cli.main import main
from cores_star.engine.features import FeatureCache
from cores_star.engine.views import FeatureViews
from cores_star.store.cells import write_csv


@pytest.fixture(scope="module")
def mislabelled(tmp_path_factory):
    """A run on photos of which four red ones lie among the green."""
    home = tmp_path_factory.mktemp("mislabelled")
    photos = write_photos(home / "photos", {"red": 30, "green": 30, "blue": 30})
    for number in range(4):
        (photos / f"red/{number:03}.png").rename(photos / f"green/wrong{number}.png")
    return run_recipe("images", *SHORT, "--sieve.epochs", 6, "--data.root", photos, "--out", home / "run")


def flagged(run):
    return {Path(row["id"]).stem for row in read_csv(run / "label_issues.csv") if row["flagged"] == "true"}


@pytest.mark.parametrize("rule", ["adaptive", "paper"])
def test_an_edited_label_issues_goes_back_in_and_its_confirmations_hold(mislabelled, rule):
    assert flagged(mislabelled) >= {"wrong0", "wrong1", "wrong2", "wrong3"}
    rows = read_csv(mislabelled / "label_issues.csv")
    edits = {"wrong0": {"review": "Confirmed"}, "wrong1": {"review": "drop"}, "wrong2": {"given_label": "red"}}
    rows = [row | edits.get(Path(row["id"]).stem, {}) for row in reversed(rows)]
    write_csv(Path("Downloads/edited.csv"), list(rows[0]), [row.values() for row in rows])
    run = run_recipe("images", *SHORT, "--sieve.epochs", 6, "--sieve.rule", rule, "--data.root", "Downloads/edited.csv")
    split = load_split(run)
    assert not flagged(run) & set(edits) and "wrong3" in flagged(run)
    assert len(split.ids) == 89 and split.clean[split.ids == "green/wrong0.png"].all()
    assert "0 labels changed, 1 confirmed and 1 images dropped" in (run / "report.html").read_text()


def test_decisions_apply_to_the_digits_by_position(digits_run, capsys):
    first, second, third = read_csv(digits_run / "label_issues.csv")[:3]
    rows = [(first["id"], first["given_label"], "confirmed"), (second["id"], second["suggested_label"], "changed")]
    write_csv(Path("decisions.csv"), ("id", "label", "review"), [*rows, (third["id"], "", "dropped")])
    after = {
        row["id"]: row
        for row in read_csv(run_recipe("digits", *TINY, "--data.review", "decisions.csv") / "label_issues.csv")
    }
    assert [(after[image]["given_label"], after[image]["flagged"]) for image, _, _ in rows] == [
        (label, "false") for _, label, _ in rows
    ]
    assert third["id"] not in after
    for row, message in ((("99999", "1", "changed"), "not in this data"), (("1", "1", "droped"), "'droped'")):
        write_csv(Path("bad.csv"), ("id", "label", "review"), [*rows, row])
        assert message in refusal(capsys, "digits", *TINY, "--data.review", "bad.csv", "--out", "bad")


@pytest.mark.parametrize("backbone", [False, True])
def test_onnx_gives_the_models_probabilities_and_its_card_works(mislabelled, tiny_vit, photos, backbone):
    run = mislabelled
    if backbone:
        flags = ("--preset", "pretrained", "--model.name", shutil.copytree(tiny_vit, "vit"), "--model.input_size", 28)
        run = run_recipe("images", *BRIEF, *flags, "--data.root", photos, "--data.image_size", 20)
        shutil.rmtree("vit")  # as on another machine
    main(["export", str(run), "--out", "served/model.onnx"])
    model, session = load_model(run), onnxruntime.InferenceSession("served/model.onnx")
    images = torch.randint(256, (5, *model.image_shape), dtype=torch.uint8)
    found = session.run(None, {"images": images.numpy()})[0]
    assert np.allclose(found, model(images).softmax(1).detach(), atol=1e-4)
    assert b"site-packages" not in Path("served/model.onnx").read_bytes()

    photo = Image.open(next(photos.glob("blue/*"))).resize((300, 200))
    photo.putalpha(Image.linear_gradient("L").resize(photo.size).point(lambda value: 255 * (value > 20)))
    photo.save("photo.jpg", "PNG")
    card, names = Path("served/model.card.md").read_text(), {}
    exec(re.search("```python(.*)```", card, re.DOTALL)[1].replace("model.onnx", "served/model.onnx"), names)
    main(["predict", str(run), "photo.jpg"])
    (row,) = read_csv(Path("predictions.csv"))
    assert names["names"] == model.class_names and "| blue | " in card
    assert row["predicted_label"] == "blue" and abs(float(row["confidence"]) - names["probabilities"].max()) < 1e-3
    assert np.array_equal(names["images"][0], model.spec.pixels_of(Path("photo.jpg"))[0])
    assert np.allclose(model("photo.jpg").softmax(1)[0].detach(), names["probabilities"], atol=1e-4)


def test_top_k_and_all_probabilities(mislabelled, photos):
    main(["predict", str(mislabelled), str(photos), "--top_k", "5", "--probabilities"])
    for row in read_csv(Path("predictions.csv")):
        by_class = {name: float(row[f"probability_{name}"]) for name in ("red", "green", "blue")}
        ranked = [by_class[row[column]] for column in ("predicted_label", "label_2", "label_3")]
        assert (
            ranked == sorted(by_class.values(), reverse=True) and abs(sum(ranked) - 1) < 1e-4 and "label_4" not in row
        )


def test_evaluate_counts_the_confusions(mislabelled, capsys):
    photos = mislabelled.parent / "photos"
    main(["evaluate", str(mislabelled), str(photos), "--threads", "1"])
    assert read_csv(Path("evaluation/confusion.csv"))[1] == {"label": "green", "blue": "0", "green": "30", "red": "4"}
    by_class = {row["class"]: row for row in read_csv(Path("evaluation/per_class.csv"))}
    assert (by_class["green"]["recall"], by_class["red"]["precision"]) == (f"{30 / 34:.3f}", f"{26 / 30:.3f}")
    assert json.loads(Path("evaluation/evaluation.json").read_text())["accuracy"] == 86 / 90
    with pytest.raises(SystemExit):
        main(["evaluate", str(mislabelled), str(write_photos(Path("other"), {"red": 1, "pink": 1}))])
    assert "the model lacks: 'pink'" in capsys.readouterr().err


def blurred_classes(count, seed):
    random = np.random.default_rng(seed)
    true = random.integers(0, 5, count)
    features = (2.5 * np.eye(5, 32)[true] + random.normal(size=(count, 32))).astype(np.float32)
    return features, true, np.where(random.random(count) < 0.2, random.integers(0, 5, count), true)


def test_confidence_and_estimate_match_the_accuracy_on_new_images(tiny_vit, monkeypatch):
    (features, _, labels), (unseen, true, _) = blurred_classes(1000, 0), blurred_classes(4000, 1)
    monkeypatch.setattr(FeatureCache, "views", lambda *_: FeatureViews(features, torch.device("cpu")))
    settings = {"preset": "pretrained", "model.name": tiny_vit, "model.input_size": 28, "model.features": "output"}
    run = train(np.zeros((1000, 4, 4), np.uint8), labels, settings=settings)
    confidence, predicted = (
        run.model.classify(run.model.projection(torch.from_numpy(unseen))).detach().softmax(1).max(1)
    )
    accuracy = (predicted.numpy() == true).mean()
    assert abs(confidence.mean() - accuracy) < 0.05 and abs(run.metrics["estimated_accuracy"] - accuracy) < 0.05


@pytest.mark.parametrize("kind", ["features", "probabilities"])
def test_the_posterior_for_ones_own_model(kind):
    features, true, labels = blurred_classes(1500, 0)
    values = (
        features
        if kind == "features"
        else cross_val_predict(LogisticRegression(), features, labels, method="predict_proba")
    )
    names = [None, *("abcde"[label] for label in labels[1:])]
    found, wrong = find_label_issues(names, **{kind: values}), labels != true
    assert wrong[found.flagged].mean() > 0.75 and found.flagged[wrong].mean() > 0.65 and not found.flagged[0]
    low, high = found.noise_rate_range
    assert low < wrong.mean() < high < low + 0.15 and (found.suggested == true).mean() > 0.92
    for bad in ({}, {kind: values[1:]}, {kind: values * np.nan}, {"probabilities": features}):
        with pytest.raises(CoresStarError):
            find_label_issues(names, **bad)


def test_mlflow_logs_to_a_local_folder(capsys, monkeypatch):
    from mlflow import MlflowClient

    assert "--log_with must be" in refusal(capsys, "digits", "--log-with", "paper") and not Path("run").exists()
    run = run_recipe("digits", *TINY, "--log-with", "mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient((run / "mlruns").absolute().as_uri())
    (logged,) = client.search_runs([client.get_experiment_by_name("cores-star").experiment_id])
    assert logged.data.metrics["consistency/accuracy"] == metrics_of(run)["test_accuracy"]
    assert logged.data.params["sieve.epochs"] == "3" and logged.info.status == "FINISHED"
    assert [point.step for point in client.get_metric_history(logged.info.run_id, "sieve/loss")] == [1, 2, 3]


def test_a_crashed_run_is_marked_failed_in_mlflow(capsys, monkeypatch):
    from mlflow import MlflowClient

    assert "NaN" in refusal(capsys, "digits", *TINY, "--log-with", "mlflow", "--sieve.optimiser.learning_rate", 1e30)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    client = MlflowClient(Path("run/mlruns").absolute().as_uri())
    (logged,) = client.search_runs([client.get_experiment_by_name("cores-star").experiment_id])
    assert logged.info.status == "FAILED"
