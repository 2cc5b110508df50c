"""Files in fixtures/v* were written by releases and must open in every later one. Never regenerate them."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES, metrics_of, run_recipe, same_weights
from safetensors.torch import load_file

from cores_star import CoresStarError, load_model, load_split
from cores_star.data.sources.digits import load_digits
from cores_star.engine import loop
from cores_star.run.resolve import resolve_run
from cores_star.store import tensor_files
from cores_star.store.config_file import read_config
from cores_star.store.tensor_files import prefixed

V1 = FIXTURES / "v1"
# What that release gave for the first test digit.
FIRST_LOGITS = [-1.89839, -2.54079, -3.10968, -2.19032, -3.64336, -1.58714, -0.52751, -2.4573, -2.15332, -3.58958]


def test_the_model_predicts_what_it_did():
    test = load_digits().held_out
    logits = load_model(V1)(torch.from_numpy(test.images))
    assert (logits.argmax(1).numpy() == test.labels).mean() == metrics_of(V1)["test_accuracy"]
    assert logits[0].tolist() == pytest.approx(FIRST_LOGITS, abs=1e-4)


def test_the_split_rebuilds_its_data_and_finds_its_weights(capsys):
    run = run_recipe("digits", "--split", V1 / "split.npz")
    assert (
        np.array_equal(load_split(run).clean, load_split(V1).clean) and "fresh weights" not in capsys.readouterr().err
    )


def resumed_from(checkpoint):
    run = Path(shutil.copytree(V1, "run", ignore=shutil.ignore_patterns("metrics.json", "model.*", "epoch-*")))
    shutil.copy(V1 / "checkpoints" / checkpoint, run / "checkpoints")
    return run_recipe("digits", "--resume")


@pytest.mark.parametrize("epochs", [2, 4], ids=["stage one", "stage two"])
def test_a_checkpoint_resumes_with_all_that_it_holds(epochs, monkeypatch):
    name, restored, restore = f"epoch-{epochs:07}.safetensors", {}, loop.restore

    def note(tensors, network, optimiser, objective):
        restore(tensors, network, optimiser, objective)
        restored.update(copy.deepcopy(prefixed("network", network.state_dict())))
        restored.update(copy.deepcopy(prefixed("objective", objective.state())))
        for number, state in optimiser.state_dict()["state"].items():
            restored.update(copy.deepcopy(prefixed(f"optimiser.{number}", state)))

    monkeypatch.setattr(loop, "restore", note)
    stages = metrics_of(resumed_from(name))["stages"]
    assert [stage["epochs"] for stage in stages.values()] == [3, 2]
    # Version 1 also held its rule's working values, which today's rule derives from the network.
    derived = [f"objective.{name}" for name in ("average", "confidence", "transition", "scale", "log_transition")]
    stored = {name: value for name, value in load_file(V1 / "checkpoints" / name).items() if name not in derived}
    torch.testing.assert_close({name: restored[name] for name in stored}, stored, atol=0, rtol=0)


def test_a_config_replays_with_its_own_model_and_sizes():
    content = json.loads((V1 / "config.json").read_text()) | {"preset": "pretrained"}
    content["data"] |= {"name": "images", "root": "photos", "image_size": 98}
    content["model"] |= {"name": "facebook/dinov2-small", "frozen": True}
    Path("config.json").write_text(json.dumps(content))
    config = resolve_run({"data.name": "images"}, {}, Path("config.json"), None, False)
    assert (config.data.image_size, config.model.input_size, config.data.fit) == (98, 98, "stretch")
    assert (config.model.embedding, config.model.fine_tune, config.augment.cached_views) == ("fp32", False, 1)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_later_version_opens_and_resumes_to_its_own_result(version):
    stored = FIXTURES / version
    run = Path(shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("metrics.json", "model.*")))
    assert set(load_split(stored).details) == {"alternatives", "chances", "evidence"}
    run_recipe("digits", "--resume")
    assert same_weights(run, stored) and metrics_of(run)["detection"] == metrics_of(stored)["detection"]
    test = load_digits().held_out
    predicted = load_model(stored)(torch.from_numpy(test.images)).argmax(1).numpy()
    assert (predicted == test.labels).mean() == metrics_of(stored)["test_accuracy"]


def test_files_from_a_later_release_ask_for_an_upgrade(monkeypatch):
    with np.load(V1 / "split.npz") as split:
        np.savez("split.npz", **dict(split) | {"format_version": 4})
    Path("config.json").write_text(json.dumps({"format_version": 4}))
    with monkeypatch.context() as patch:
        patch.setitem(tensor_files.FORMAT_VERSIONS, "model", 4)
        tensor_files.write_tensors(Path("model.safetensors"), "model", {}, {})
    for read, name in ((load_split, "split.npz"), (read_config, "config.json"), (load_model, "model.safetensors")):
        with pytest.raises(CoresStarError, match="format version 4.*Upgrade"):
            read(Path(name))


def test_a_version_2_config_keeps_its_head_its_holdout_and_its_reading_of_tables():
    settings = read_config(FIXTURES / "v2/config.json")[0]
    assert (settings["model.features"], settings["model.thawed_blocks"]) == ("raw", None)
    assert settings["consistency.targets"] == "weak-view"
    assert (settings["data.copies_together"], settings["data.annotator_column"]) == (False, "")
