import shutil
import signal
from pathlib import Path

import pytest
import torch
from helpers import frozen, metrics_of, read_csv, refusal, run_recipe, same_weights
from safetensors.torch import load_file

from cores_star import CoresStarError, load_model
from cores_star.cli.main import main
from cores_star.engine import embedding, features, runtime
from cores_star.models import backbones
from cores_star.models.backbones import load_backbone, rebuild_backbone
from cores_star.run.resolve import resolve_run
from cores_star.store import row_cache


@pytest.fixture
def embedded(monkeypatch, tmp_path):
    """The size of each batch that goes through a frozen backbone."""
    monkeypatch.setenv("CORES_STAR_CACHE", str(tmp_path / "cache"))
    sizes, embed = [], features.FeatureCache._embed
    monkeypatch.setattr(
        features.FeatureCache, "_embed", lambda self, x, *rest: sizes.append(len(x)) or embed(self, x, *rest)
    )
    return sizes


@pytest.mark.parametrize("backbone", ["tiny_timm", "tiny_vit"])
@pytest.mark.parametrize("flags", [(), ("--model.no_frozen",), ("--model.fine_tune", True)])
def test_a_local_backbone_trains_and_predicts_without_its_folder(backbone, flags, photos, request):
    folder = Path(shutil.copytree(request.getfixturevalue(backbone), "backbone"))
    run = run_recipe("images", *frozen(folder, photos), *flags, "--data.test", photos)
    original, saved = load_backbone(str(folder.absolute()), 28).module, load_file(run / "model.safetensors").values()
    kept = [any(torch.equal(part, tensor) for tensor in saved) for part in original.parameters()]
    assert all(kept) == (not flags or metrics_of(run).get("head", {}).get("fine_tuned") is False)
    shutil.rmtree(folder)
    main(["predict", str(run), str(photos)])
    hits = [row["id"].startswith(row["predicted_label"]) for row in read_csv(Path("predictions.csv"))]
    assert sum(hits) / 37 == metrics_of(run)["test_accuracy"]


def test_features_are_cached_by_content(tiny_vit, photos, embedded):
    first = run_recipe("images", *frozen(tiny_vit, photos), "--out", "first")
    assert sum(embedded) == 37 and load_model(first).spec.frozen
    moved = Path(shutil.copytree(photos, "moved"))
    assert same_weights(first, run_recipe("images", *frozen(tiny_vit, moved), "--out", "second"))
    (moved / "red/000.png").rename(moved / "blue/relabelled.png")
    run_recipe("images", *frozen(tiny_vit, moved), "--seed", 1, "--out", "third")
    assert sum(embedded) == 37


def test_embedding_resumes_after_an_interruption(tiny_vit, photos, embedded, monkeypatch, capsys):
    monkeypatch.setattr(row_cache, "_MOST_SEGMENT_ROWS", 10)
    with pytest.MonkeyPatch.context() as patch:
        embed = features.FeatureCache._embed
        patch.setattr(
            features.FeatureCache,
            "_embed",
            lambda *arguments: signal.raise_signal(signal.SIGINT) if embedded else embed(*arguments),
        )
        assert "--resume" in refusal(capsys, "images", *frozen(tiny_vit, photos))
    assert embedded == [10]
    run_recipe("images", "--resume")
    assert sum(embedded) == 37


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


def test_own_images_default_to_the_backbone_and_stop_without_it(monkeypatch, capsys):
    def default(**flags):
        return resolve_run({"data.root": "photos"}, flags, None, None, False)

    monkeypatch.setattr(backbones, "unavailable", lambda name: None)
    config = default()
    assert (config.preset, config.model.input_size, config.data.image_size, config.data.fit) == (
        "pretrained",
        224,
        224,
        "pad",
    )
    assert default(**{"model.name": "resnet18"}).preset == "fast" and not capsys.readouterr().err
    monkeypatch.setattr(backbones, "unavailable", lambda name: "no network")
    with pytest.raises(CoresStarError, match="no network.*--model.name FOLDER.*far less accurate.*--preset fast"):
        default()
    assert default(preset="fast").model.name == "fastnet"


def test_a_gpu_fine_tunes_in_stage_two(monkeypatch):
    monkeypatch.setattr(runtime, "has_gpu", lambda: True)
    star, ce = (
        resolve_run({"data.root": "a"}, {"preset": "pretrained", "method": m}, None, None, False)
        for m in ("star", "ce")
    )
    assert star.model.fine_tune and star.consistency.optimiser.learning_rate == 3e-5 and not ce.model.fine_tune


@pytest.mark.parametrize("precision", ["int8", "bf16"])
def test_fewer_bits_give_nearly_the_same_features_and_the_exported_accuracy(
    precision, tiny_vit, photos, embedded, capsys
):
    flags = ("--model.embedding", precision, "--model.features", "output", "--data.test", photos)
    run = run_recipe("images", *frozen(tiny_vit, photos), *flags)
    assert "cannot run in" not in capsys.readouterr().err and metrics_of(run)["test_accuracy"] == 1
    (home,) = Path("cache/features-v2").iterdir()
    fast, exact = (
        torch.from_file(str(next(folder.glob("plain/*.rows"))), size=37 * 32).view(37, 32)
        for folder in (home / precision, home)
    )
    assert not torch.equal(fast, exact) and torch.cosine_similarity(fast, exact).min() > 0.99


def test_a_backbone_that_does_not_bear_fewer_bits_falls_back(monkeypatch, capsys):
    encoder = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten())
    monkeypatch.setattr(embedding, "_int8", lambda body, *_: lambda images: -body(images))
    assert embedding.embedder(encoder, "int8", torch.device("cpu"), Path()) is encoder
    assert "change too much" in capsys.readouterr().err


def test_a_backbone_folder_runs_no_code(tiny_timm):
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("ran").absolute(),)

    Path("backbone").mkdir()
    Path("backbone/config.json").write_bytes((tiny_timm / "config.json").read_bytes())
    torch.save({"weight": Trap()}, "backbone/pytorch_model.bin")
    with pytest.raises(CoresStarError, match="Cannot load the model"):
        load_backbone("backbone", 32)
    assert not Path("ran").exists()
