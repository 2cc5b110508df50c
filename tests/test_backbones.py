"""Checkpoints of unusual kinds: the saved model gives the run's own features, or the backbone is refused."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import transformers as tf
from helpers import coloured_images, frozen, refusal, run_recipe
from huggingface_hub.errors import LocalEntryNotFoundError
from PIL import Image
from safetensors.torch import load_file, save_file

from cores_star import CoresStarError, load_model
from cores_star.data.sources.in_memory import from_memory
from cores_star.models import backbones
from cores_star.models.building import build_classifier
from cores_star.models.classifier import save_model
from cores_star.models.pooling import innermost_blocks
from cores_star.run.resolve import resolve_run

SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
SWIN = {"image_size": 32, "embed_dim": 8, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
MODELS = {
    "fp16": lambda: tf.ViTModel(tf.ViTConfig(**SIZES)).half(),
    "bf16": lambda: tf.ViTModel(tf.ViTConfig(**SIZES)).bfloat16(),
    "swinv2": lambda: tf.Swinv2Model(tf.Swinv2Config(**SWIN, pretrained_window_sizes=[2, 2], initializer_range=0.3)),
    "mae": lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**SIZES, patch_size=8)),
    "ijepa": lambda: tf.IJepaModel(tf.IJepaConfig(**SIZES, patch_size=8)),
    "hiera": lambda: tf.HieraModel(tf.HieraConfig(image_size=[32, 32], embed_dim=8, depths=[1] * 4, num_heads=[1] * 4)),
}
IMAGES, LABELS = coloured_images([2, 2], side=32)
BATCH = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255


def classifier_on(folder):
    flags = {"preset": "pretrained", "model.name": folder, "model.input_size": 32}
    config = resolve_run({"data.name": "arrays"}, flags, None, None, False)
    return build_classifier(config, from_memory(IMAGES, LABELS, None, None), "sieve")


def reloaded(classifier):
    save_model(Path("saved.safetensors"), classifier)
    return load_model("saved.safetensors")


@pytest.mark.parametrize("kind", MODELS)
def test_the_saved_model_gives_the_same_features_every_time(kind):
    MODELS[kind]().save_pretrained("backbone")
    classifier = classifier_on("backbone")
    features = classifier.encoder(BATCH)
    assert torch.equal(classifier.encoder(BATCH), features)
    torch.testing.assert_close(reloaded(classifier).encoder(BATCH), features)


def test_a_backbone_that_would_reload_differently_is_refused(monkeypatch):
    MODELS["swinv2"]().save_pretrained("backbone")
    monkeypatch.setattr(backbones, "_is_numbers", lambda value: False)
    with pytest.raises(CoresStarError, match="would not reproduce its run"):
        classifier_on("backbone")


@pytest.mark.parametrize("nested", [False, True], ids=["preprocessor_config", "processor_config"])
@pytest.mark.parametrize("kind", ["own mean", "blue first"])
def test_pixels_are_prepared_as_the_models_own_processor_does(kind, nested):
    MODELS["fp16"]().save_pretrained("backbone")
    if kind == "own mean":
        processor = tf.ViTImageProcessor(do_resize=False, image_mean=[0.1, 0.2, 0.3], image_std=[0.5, 0.6, 0.7])
    else:
        processor = tf.MobileViTImageProcessor(do_resize=False, do_center_crop=False)
    processor.save_pretrained("backbone")
    if nested:
        file = Path("backbone/preprocessor_config.json")
        file.with_name("processor_config.json").write_text(
            json.dumps({"image_processor": json.loads(file.read_text())})
        )
        file.unlink()
    theirs = processor(images=[Image.fromarray(image) for image in IMAGES], return_tensors="np")["pixel_values"]
    ours = reloaded(classifier_on("backbone")).encoder.preprocess(BATCH)
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_backbone_without_a_class_token_sees_the_whole_picture():
    tf.IJepaModel(tf.IJepaConfig(**SIZES, patch_size=8)).save_pretrained("backbone")
    preprocess, body = classifier_on("backbone").encoder
    tokens = body.model(pixel_values=preprocess(BATCH)).last_hidden_state
    torch.testing.assert_close(body(preprocess(BATCH)), tokens.mean(1))


def test_a_failed_download_is_blamed_on_its_cause(monkeypatch):
    def failing_with(error):
        monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=error))
        return backbones.unavailable("nobody/nothing")

    assert "out of reach" in failing_with(LocalEntryNotFoundError("offline"))
    assert "broke off (peer closed" in failing_with(OSError("peer closed connection"))
    with pytest.raises(CoresStarError, match="No space left.*HF_HOME"):
        failing_with(OSError(28, "No space left on device"))


@pytest.mark.parametrize(
    ("name", "blocks"), [("convnext_atto", 12), ("resnet50", 16), ("regnetx_002", 13), ("test_vit", 6)]
)
def test_fine_tuning_counts_the_innermost_blocks(name, blocks):
    import timm

    with torch.device("meta"):
        assert len(innermost_blocks(timm.create_model(name, num_classes=0))) == blocks


def test_a_run_does_not_resume_on_other_weights(tiny_vit, photos, capsys):
    home = shutil.copytree(tiny_vit, Path("vit").absolute())
    (run_recipe("images", *frozen(home, photos)) / "metrics.json").unlink()
    weights = load_file(home / "model.safetensors")
    save_file({name: 1.5 * value for name, value in weights.items()}, home / "other", {"format": "pt"})
    (home / "other").replace(home / "model.safetensors")
    assert "are not those that it started with" in refusal(capsys, "images", "--resume")
