import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import SHORT, metrics_of, read_csv, refusal, run_recipe, same_weights
from safetensors.torch import load_file

from cores_star import CoresStarError, load_model
from cores_star.cli.main import main
from cores_star.engine import features
from cores_star.models.backbones import load_backbone, rebuild_backbone

# Its sieve rejects some of these images, so strong views are needed.
PAPER_RULE = ("--sieve.rule", "paper", "--noise.kind", "symmetric", "--data.seed", 0)


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The size of each batch that goes through a frozen backbone."""
    monkeypatch.setenv("CORES_STAR_CACHE", str(tmp_path / "cache"))
    sizes, embed = [], features.FeatureCache._embed
    monkeypatch.setattr(
        features.FeatureCache, "_embed", lambda self, x, *rest: sizes.append(len(x)) or embed(self, x, *rest)
    )
    return sizes


def frozen(backbone, photos):
    return (
        *SHORT,
        "--preset",
        "pretrained",
        "--model.name",
        backbone,
        "--model.input_size",
        28,
        "--data.root",
        photos,
        *PAPER_RULE,
    )


@pytest.mark.parametrize("backbone", ["tiny_timm", "tiny_vit"])
@pytest.mark.parametrize("freeze", [True, False])
def test_a_local_backbone_trains_and_predicts_without_its_folder(backbone, freeze, photos, request):
    folder = Path(shutil.copytree(request.getfixturevalue(backbone), "backbone"))
    flags = () if freeze else ("--model.no_frozen",)
    run = run_recipe("images", *frozen(folder, photos), *flags, "--data.test", photos)
    first = next(load_backbone(str(folder.absolute()), 28).module.parameters())
    assert any(torch.equal(first, tensor) for tensor in load_file(run / "model.safetensors").values()) == freeze
    shutil.rmtree(folder)
    main(["predict", str(run), str(photos)])
    hits = [row["id"].startswith(row["predicted_label"]) for row in read_csv(Path("predictions.csv"))]
    assert sum(hits) / 37 == metrics_of(run)["test_accuracy"]


def test_features_are_cached_by_content(tiny_vit, photos, embedded):
    first = run_recipe("images", *frozen(tiny_vit, photos), "--out", "first")
    assert sum(embedded) == 2 * 37 and load_model(first).spec.frozen
    moved = Path(shutil.copytree(photos, "moved"))
    assert same_weights(first, run_recipe("images", *frozen(tiny_vit, moved), "--out", "second"))
    (moved / "red/000.png").rename(moved / "blue/relabelled.png")
    run_recipe("images", *frozen(tiny_vit, moved), "--seed", 1, "--out", "third")
    assert sum(embedded) == 2 * 37


def test_few_strong_views_serve_a_larger_set_in_any_order(tiny_vit, photos, embedded):
    run = run_recipe("images", *frozen(tiny_vit, photos), "--augment.cached_images", 5)
    assert sum(embedded) == 37 + 5 and metrics_of(run)["stages"]["consistency"]["epochs"] == 3
    moved = Path(shutil.copytree(photos, "moved"))
    (moved / "blue").rename(moved / "violet")
    run_recipe("images", *frozen(tiny_vit, moved), "--augment.cached_images", 5, "--out", "second")
    assert sum(embedded) == 37 + 5


def test_embedding_resumes_after_an_interruption(tiny_vit, photos, embedded, monkeypatch, capsys):
    monkeypatch.setattr(features, "_SHARD_IMAGES", 10)
    monkeypatch.setattr(features, "evaluation_batch", lambda *size: 10)
    with pytest.MonkeyPatch.context() as patch:
        write = features._write_shard
        patch.setattr(features, "_write_shard", lambda *shard: write(*shard) or signal.raise_signal(signal.SIGINT))
        assert "--resume" in refusal(capsys, "images", *frozen(tiny_vit, photos))
    assert embedded == [10]
    run_recipe("images", "--resume")
    assert sum(embedded) == 2 * 37


def test_an_unknown_backbone_is_a_short_error(capsys):
    assert "Cannot load the model 'resnet19'" in refusal(capsys, "digits", "--model.name", "resnet19")


def test_a_stored_description_cannot_name_a_download():
    with pytest.raises(ValueError, match="no architecture"):
        rebuild_backbone({"library": "timm", "architecture": "local-dir:somewhere", "options": {}})


@pytest.mark.parametrize(("name", "size"), [("facebook/dinov2-small", 384), ("timm/resnet18.a1_in1k", 512)])
def test_hub_backbones_rebuild_from_their_description(name, size):
    try:
        backbone = load_backbone(name, 56)
    except CoresStarError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        pytest.skip(f"the hub is out of reach: {error}")
    rebuilt = rebuild_backbone(backbone.description)
    rebuilt.load_state_dict(backbone.module.state_dict())
    images = torch.rand(2, 3, 56, 56)
    assert rebuilt.eval()(images).shape == (2, size)
    torch.testing.assert_close(rebuilt(images), backbone.module.eval()(images))
