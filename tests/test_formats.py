"""Files in fixtures/v* were written by releases and must open in every later one. Never regenerate them."""

import copy
import json
import math
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES, metrics_of, run_recipe, same_weights

from cores_star import CoresStarError, load_model, load_split
from cores_star.data.sources.digits import load_digits
from cores_star.engine import loop
from cores_star.engine.checkpoints import Checkpoints, _stored_order
from cores_star.run.resolve import resolve_run
from cores_star.settings.additions import method_in_words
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


def copied(fixture, checkpoint):
    """As it was when that checkpoint was its newest. A backbone's folder has moved since."""
    stored = FIXTURES / fixture
    run = Path(
        shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("metrics.json", "model.safetensors", "epoch-*"))
    )
    shutil.copy(stored / "checkpoints" / checkpoint, run / "checkpoints")
    if (stored / "backbone").exists():
        content = json.loads((run / "config.json").read_text())
        content["model"]["name"] = str(stored / "backbone")
        (run / "config.json").write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("fixture", "epochs"),
    [*product(["v1", "v2-unfinished", "v3-unfinished"], [2, 4]), ("v3-backbone", 4), ("v4", 2), ("v4", 4)],
)
def test_a_checkpoint_resumes_with_all_that_it_holds_and_trains_on(fixture, epochs, monkeypatch, capsys):
    name, restored, restore = f"epoch-{epochs:07}.safetensors", {}, loop.restore

    def note(tensors, network, optimiser, objective):
        restore(tensors, network, optimiser, objective)
        restored.update(copy.deepcopy(prefixed("network", network.state_dict())))
        restored.update(copy.deepcopy(prefixed("objective", objective.state())))
        for number, parameter in enumerate(_stored_order(network, optimiser)):
            restored.update(copy.deepcopy(prefixed(f"optimiser.{number}", optimiser.state[parameter])))

    monkeypatch.setattr(loop, "restore", note)
    copied(fixture, name)
    stored = Checkpoints(Path("run/checkpoints")).newest()
    run = run_recipe("digits", "--resume")
    assert ("goes on by today's method" in capsys.readouterr().out) == (fixture != "v4")

    last, config = (
        Checkpoints(run / "checkpoints").newest(),
        json.loads((FIXTURES / fixture / "config.json").read_text()),
    )
    trained = next(name for name in stored.tensors if name.endswith("head.weight") and name.startswith("network."))
    assert last.history[:epochs] == stored.history
    assert len(last.history) == config["sieve"]["epochs"] + config["consistency"]["epochs"] > epochs
    assert math.isfinite(last.history[-1]["loss"]) and not torch.equal(last.tensors[trained], stored.tensors[trained])
    # Version 1 also held its rule's working values, which today's rule derives from the network.
    derived = [f"objective.{name}" for name in ("average", "confidence", "transition", "scale", "log_transition")]
    held = {name: value for name, value in stored.tensors.items() if not name.startswith(("average.", *derived))}
    torch.testing.assert_close({name: restored[name] for name in held}, held, atol=0, rtol=0, check_dtype=False)


def test_a_backbones_stage_one_resumes_to_the_same_split_and_its_model_predicts_what_it_did():
    stored, test = FIXTURES / "v3-backbone", load_digits().held_out
    predicted = load_model(stored)(torch.from_numpy(test.images)).argmax(1).numpy()
    assert (predicted == test.labels).mean() == metrics_of(stored)["test_accuracy"]
    copied("v3-backbone", "epoch-0000002.safetensors")
    run = run_recipe("digits", "--resume")
    assert (load_split(run).clean == load_split(stored).clean).mean() > 0.97
    assert metrics_of(run)["stages"]["consistency"]["epochs"] == 3


def test_a_config_replays_with_its_own_model_and_sizes():
    content = json.loads((V1 / "config.json").read_text()) | {"preset": "pretrained"}
    content["data"] |= {"name": "images", "root": "photos", "image_size": 98}
    content["model"] |= {"name": "facebook/dinov2-small", "frozen": True}
    Path("config.json").write_text(json.dumps(content))
    config = resolve_run({"data.name": "images"}, {}, Path("config.json"), None, False)
    assert (config.data.image_size, config.model.input_size, config.data.fit) == (98, 98, "stretch")
    assert (config.model.embedding, config.model.fine_tune) == ("fp32", False)


@pytest.mark.parametrize("version", ["v2", "v3"])
def test_a_later_version_opens_and_resumes_to_its_own_result(version):
    stored = FIXTURES / version
    run = Path(shutil.copytree(stored, "run", ignore=shutil.ignore_patterns("metrics.json", "model.*")))
    assert load_split(stored).probabilities is not None
    run_recipe("digits", "--resume")
    assert same_weights(run, stored) and metrics_of(run)["test_accuracy"] == metrics_of(stored)["test_accuracy"]
    test = load_digits().held_out
    predicted = load_model(stored)(torch.from_numpy(test.images)).argmax(1).numpy()
    assert (predicted == test.labels).mean() == metrics_of(stored)["test_accuracy"]


def test_files_from_a_later_release_ask_for_an_upgrade(monkeypatch):
    with np.load(V1 / "split.npz") as split:
        np.savez("split.npz", **dict(split) | {"format_version": 99})
    Path("config.json").write_text(json.dumps({"format_version": 99}))
    with monkeypatch.context() as patch:
        patch.setitem(tensor_files.FORMAT_VERSIONS, "model", 99)
        tensor_files.write_tensors(Path("model.safetensors"), "model", {}, {})
    for read, name in ((load_split, "split.npz"), (read_config, "config.json"), (load_model, "model.safetensors")):
        with pytest.raises(CoresStarError, match="format version 99.*Upgrade"):
            read(Path(name))


def test_a_version_2_config_keeps_its_head_its_holdout_and_its_reading_of_tables():
    settings = read_config(FIXTURES / "v2/config.json")[0].values
    assert (settings["model.features"], settings["model.thawed_blocks"]) == ("raw", None)
    assert (settings["data.copies_together"], settings["data.annotator_column"]) == (False, "")


def test_a_version_3_config_keeps_its_held_out_share_and_the_papers_method():
    content = json.loads((FIXTURES / "v3/config.json").read_text())
    content["data"] |= {"name": "images", "root": "photos", "validation": 0.2}
    content["sieve"] |= {"rule": "paper", "beta": 2.0}
    content["consistency"] |= {"warm_start": False}
    Path("config.json").write_text(json.dumps(content))
    config = resolve_run({"data.name": "images"}, {}, Path("config.json"), None, False)
    assert config.data.holdout == 0.2 and method_in_words(config).endswith("as published")
