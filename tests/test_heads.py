"""What cross-validation chooses on a frozen backbone: features, penalty and rare classes."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import clusters, frozen, metrics_of, run_recipe, same_weights
from sklearn.linear_model import LogisticRegression

from cores_star import load_model
from cores_star.cli.main import main
from cores_star.data.dataset import TrainingData
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.head_search import choose_head, solve_head
from cores_star.models.building import build_classifier
from cores_star.models.pooling import pooled_widths
from cores_star.run.feature_choice import choose_features
from cores_star.run.resolve import make_plan, resolve_run


@pytest.mark.parametrize(
    ("name", "size", "widths"),
    [("test_vit", 160, [64, 192, 448]), ("test_resnet", 64, [96, 288, 576]), ("test_mambaout", 64, [256, 384, 544])],
)
def test_patches_are_pooled_from_tokens_and_from_maps_in_either_layout(name, size, widths):
    found = pooled_widths(timm.create_model(name, num_classes=0), "layers", torch.rand(2, 3, size, size))
    assert list(found.values()) == widths


@pytest.mark.parametrize(("start", "expected"), [(0, "output"), (32, "patches"), (200, "layers")])
def test_the_fewest_features_that_hold_the_classes_are_chosen(start, expected, tiny_vit):
    telling, labels, _ = clusters([100] * 3, 0.1, apart=6, dimensions=3)
    pooled = np.random.default_rng(1).normal(size=(300, 224)).astype(np.float32)
    pooled[:, start : start + 12] += np.tile(telling, 4)
    images = np.zeros((300, 3, 28, 28), np.uint8)
    data = TrainingData(images=images, labels=labels, ids=np.arange(300), class_names=list("abc"), source_size=300)
    flags = {"preset": "pretrained", "model.name": str(tiny_vit), "model.input_size": 28}
    plan = make_plan(resolve_run({"data.name": "arrays"}, flags, None, None, False), 300, 3)
    assert choose_features(pooled, data, build_classifier(plan, data, "sieve"), "auto", "").pooling == expected


def test_a_folds_head_is_the_logistic_regression_of_the_other_folds():
    features, labels, _ = clusters([80] * 4, 0.1, apart=2)
    choice = choose_head(features, LabelPosterior.from_scores(labels, np.zeros(320), 0.0), 4)
    inputs, held = torch.layer_norm(torch.from_numpy(features), [16]).numpy(), (choice.folds == 0).numpy()
    theirs = LogisticRegression(alpha=choice.penalty * (~held).sum()).fit(inputs[~held], labels[~held])
    ours = choice.logits(0, features, torch.from_numpy(held.nonzero()[0])).softmax(1)
    assert np.abs(ours.numpy() - theirs.predict_proba(inputs[held])).max() < 0.03


@pytest.mark.parametrize("most", [100_000, 100], ids=["in memory", "in parts"])
def test_the_solved_head_is_the_logistic_regression_of_all_images(most, monkeypatch):
    monkeypatch.setattr("cores_star.methods.head_search.MOST_CROSS_VALIDATED", most)
    features, labels, _ = clusters([80] * 4, 0.1, apart=2)
    posterior, inputs = (
        LabelPosterior.from_scores(labels, np.zeros(320), 0.0),
        torch.layer_norm(torch.from_numpy(features), [16]),
    )
    choice = choose_head(features, posterior, 4)
    ours = torch.nn.functional.linear(inputs, **solve_head(features, posterior, choice)[0]).softmax(1)
    theirs = LogisticRegression(alpha=choice.penalty * 320).fit(inputs, labels)
    assert np.abs(ours.numpy() - theirs.predict_proba(inputs)).max() < 0.01


def test_a_rare_class_is_lifted_only_where_that_costs_no_accuracy():
    def choice(apart, dimensions):
        features, labels, _ = clusters([600, 20], apart=apart, dimensions=dimensions)
        return choose_head(features, LabelPosterior.from_scores(labels, np.zeros(620), 0.0), 2)

    cheap, dear = choice(4, 300), choice(1, 8)
    assert cheap.shift[1] > 0 > cheap.shift[0] and dear.balance < cheap.balance


def test_the_choice_reaches_the_report_a_restart_and_the_onnx_file(tiny_vit, photos, capsys):
    first = run_recipe("images", *frozen(tiny_vit, photos), "--model.features", "layers", "--out", "first")
    assert load_model(first).spec.pooling == metrics_of(first)["head"]["features"] == "layers"
    assert "pooled patches; penalty" in (first / "report.html").read_text()
    assert same_weights(first, run_recipe("images", "--split", first, "--out", "second"))
    main(["export", str(first)])
    assert "within" in capsys.readouterr().out and "`unfamiliar`" in Path("model.card.md").read_text()
