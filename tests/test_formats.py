"""Files in fixtures/v1 were written by the first release and must open in every later one. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import FIXTURES, metrics_of, run_recipe

from cores_star import CoresStarError, load_model, load_split, tensor_files
from cores_star.data.digits import load_digits
from cores_star.settings.config_file import read_config

V1 = FIXTURES / "v1"


def test_the_model_predicts_what_it_did():
    test = load_digits().held_out
    predicted = load_model(V1)(torch.from_numpy(test.images)).argmax(1).numpy()
    assert (predicted == test.labels).mean() == pytest.approx(metrics_of(V1)["test_accuracy"], abs=0.003)


def test_the_split_rebuilds_its_data_and_finds_its_weights(capsys):
    run = run_recipe("digits", "--split", V1 / "split.npz")
    assert (
        np.array_equal(load_split(run).clean, load_split(V1).clean) and "fresh weights" not in capsys.readouterr().err
    )


def test_the_config_and_checkpoints_resume(capsys):
    for checkpoint in sorted((V1 / "checkpoints").iterdir()):  # one from each stage
        run = Path(shutil.copytree(V1, checkpoint.stem, ignore=shutil.ignore_patterns("metrics.json", "epoch-*")))
        shutil.copy(checkpoint, run / "checkpoints")
        run_recipe("digits", "--resume", "--out", run)
        assert "Resuming after epoch" in capsys.readouterr().out
        assert metrics_of(run)["test_accuracy"] == pytest.approx(metrics_of(V1)["test_accuracy"], abs=0.1)


def test_files_from_a_later_release_ask_for_an_upgrade(monkeypatch):
    with np.load(V1 / "split.npz") as split:
        np.savez("split.npz", **dict(split) | {"format_version": 2})
    Path("config.json").write_text(json.dumps({"format_version": 2}))
    with monkeypatch.context() as patch:
        patch.setitem(tensor_files.FORMAT_VERSIONS, "model", 2)
        tensor_files.write_tensors(Path("model.safetensors"), "model", {}, {})
    for read, name in ((load_split, "split.npz"), (read_config, "config.json"), (load_model, "model.safetensors")):
        with pytest.raises(CoresStarError, match="format version 2.*Upgrade"):
            read(Path(name))
