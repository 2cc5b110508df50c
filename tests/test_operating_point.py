"""Required rates: their thresholds, and that every way of serving a model carries them."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from helpers import SHORT, frozen, metrics_of, read_csv, refusal, run_recipe, textured, write_photos
from PIL import Image

from cores_star.auditing import class_means
from cores_star.cli.main import main
from cores_star.run.calibrating.requirements import label_doubts, operating_point
from cores_star.settings.config import RequireConfig

NAMES = ["sound", "crack", "dent, small"]


def predictions(count, seed):
    generator = torch.Generator().manual_seed(seed)
    true = torch.multinomial(torch.tensor([0.8, 0.1, 0.1]), count, True, generator=generator)
    logits = 2.5 * F.one_hot(true) + torch.randn(count, 3, generator=generator) + torch.tensor([1.0, 0, 0])
    return logits.softmax(1), true


def point_for(count=4000, **required):
    probabilities, true = predictions(count, 0)
    return operating_point(RequireConfig(**required), probabilities, F.one_hot(true).float(), NAMES)


def test_rates_hold_together_on_new_images_without_much_to_spare():
    point, warnings = point_for(recall="crack=98%, dent, small=0.9", precision="crack=0.9", error=0.02)
    probabilities, true = predictions(50_000, 1)
    decided = point.decide(probabilities)
    for label, rate in ((1, 0.98), (2, 0.9)):
        assert torch.isin(decided[true == label], torch.tensor([label, -1])).float().mean() >= rate
    assert (true[decided == 1] == 1).float().mean() >= 0.9 and not warnings
    assert 0.005 < (decided != true)[decided >= 0].float().mean() <= 0.02 and (decided < 0).float().mean() < 0.35


@pytest.mark.parametrize("required", [{"error": 0.05}, {"recall": "crack=0.95", "error": 0.2}])
def test_more_flags_than_a_rate_allows_errors_call_for_a_review(required):
    assert "Review the flags" in label_doubts(RequireConfig(**required), 0.06)[0]
    assert not label_doubts(RequireConfig(**required), 0.04)


def test_a_rate_that_the_images_cannot_vouch_for_says_how_many_would():
    assert "Label 114 or more" in point_for(500, recall="crack=0.98")[1][0]
    assert not point_for(2000, recall="crack=0.98")[1]
    point, (warning,) = point_for(100, error=0.001)
    assert "left to a person" in warning and (point.decide(predictions(100, 1)[0]) == -1).all()


def test_bad_requirements_are_refused_before_training(tiny_vit, photos, capsys):
    for value, message in (("rad=0.9", "Use one of blue, green, red"), ("red=98", "CLASS=RATE"), ("red", "CLASS=RATE")):
        assert message in refusal(capsys, "images", *frozen(tiny_vit, photos), "--require.recall", value)
    assert "--preset pretrained" in refusal(capsys, "images", *SHORT, "--data.root", photos, "--require.error", 0.1)
    assert not Path("run").exists()


def test_predict_evaluate_onnx_and_the_card_carry_the_point(tiny_vit, capsys, monkeypatch):
    monkeypatch.setattr(class_means, "_SHARE", 0.85)  # to an untrained backbone, all images are rather alike
    photos = write_photos(Path("photos"), {"red": 30, "green": 30, "blue": 30})
    flags = ("--require.recall", "red=0.8", "--require.precision", "blue=0.999", "--data.holdout", 0.1)
    run = run_recipe("images", *frozen(tiny_vit, photos), *flags)
    assert "left to a person" in capsys.readouterr().err
    assert metrics_of(run)["held_out"]["decisions"]["left to a person"]["value"] == pytest.approx(1 / 3)
    main(["evaluate", str(run), str(photos)])
    assert json.loads(Path("evaluation/evaluation.json").read_text())["rates"]["recall of red"]["value"] == 1

    textured(0, 20).convert("L").convert("RGB").save(photos / "stranger.png")
    main(["predict", str(run / "model.safetensors"), str(photos)])
    rows = read_csv(Path("predictions.csv"))
    assert [row["decision"] for row in rows[:90]] == [""] * 30 + ["green"] * 30 + ["red"] * 30
    assert [row["id"] for row in rows if row["unfamiliar"] == "true"] == ["stranger.png"]

    main(["export", str(run)])
    session = onnxruntime.InferenceSession("model.onnx")
    images = np.stack([Image.open(photos / row["id"]).resize((28, 28)) for row in rows]).transpose(0, 3, 1, 2)
    decided, unfamiliar = session.run(["decision", "unfamiliar"], {"images": images})
    assert decided[:90].tolist() == [-1] * 30 + [1] * 30 + [2] * 30 and unfamiliar.nonzero()[0].tolist() == [90]
    assert "find 80% of red" in session.get_modelmeta().custom_metadata_map["operating_point"]
    assert "| blue | never | never |" in Path("model.card.md").read_text()
