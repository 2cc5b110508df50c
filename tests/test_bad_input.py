import dataclasses
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, TINY, refusal, run_recipe

from cores_star import load_split
from cores_star.methods.cores import stage_one
from cores_star.store.split import save_split


@pytest.mark.parametrize(
    ("recipe", "flags", "message"),
    [
        ("digits", ["--sieve.epoch", "3"], "--sieve.epoch"),
        ("digits", ["--noise.rate", "1"], "--noise.rate must be in [0, 1)"),
        ("digits", ["--noise.rate", "nan"], "--noise.rate must be in [0, 1)"),
        ("digits", ["--method", "cross-entropy"], "--method must be ce or"),
        ("digits", ["--sieve.rule", "Paper"], "--sieve.rule must be paper or adaptive"),
        ("digits", ["--sieve.epochs", "0"], "--sieve.epochs"),
        ("digits", ["--split", "absent.npz"], "absent.npz does not exist"),
        ("digits", ["--config", "absent.json"], "absent.json does not exist"),
        ("digits", ["--data.labels", "absent.pt:key"], "absent.pt does not exist"),
        ("digits", ["--data.labels", "a.pt", "--noise.kind", "pair"], "turns synthetic noise off"),
        ("digits", ["--model.frozen"], "no pretrained weights"),
        ("digits", ["--model.fine_tune", "True"], "for a frozen backbone"),
        ("images", [], "--data.root"),
        ("images", ["--data.root", "absent", "--preset", "fast"], "does not exist"),
        ("images", ["--data.root", ".", "--noise.rate", "0.2"], "--noise.kind"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(capsys, recipe, flags, message):
    assert message in refusal(capsys, recipe, *flags)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "command",
    [
        [ROOT / "recipes/cifar100_star.py", "--help"],
        [ROOT / "recipes/cifar100_star.py", "--nonsense"],
        [ROOT / "recipes/cifar100_star.py", "--noise.rate", "2"],
        [ROOT / "recipes/images_star.py"],
        ["-m", "cores_star.cli.main", "predict", "--help"],
        ["-m", "cores_star.cli.main", "compare", "digits_star", "--noise.rate", "2"],
    ],
)
def test_help_and_flag_errors_do_not_import_torch(command):
    result = subprocess.run([sys.executable, "-X", "importtime", *command], capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == ("--help" in command) and "Traceback" not in result.stderr
    assert "tyro" in result.stderr and " torch\n" not in result.stderr


def test_a_split_from_other_data_is_refused(digits_run, capsys):
    split = digits_run / "split.npz"
    assert "made from other data: digits, not cifar10" in refusal(capsys, "cifar10", "--split", split)
    assert "the labels differ" in refusal(capsys, "digits", "--split", split, "--noise.rate", 0.2)
    assert "301 images, not 200" in refusal(capsys, "digits", "--split", split, "--data.limit", 200)
    save_split(Path("pixels.npz"), dataclasses.replace(load_split(split), fingerprint="other"))
    assert "images or class names differ" in refusal(capsys, "digits", "--split", "pixels.npz")
    np.savez("foreign.npz", clean=np.ones(3, bool))
    Path("cut.npz").write_bytes(split.read_bytes()[:900])
    for name in ("foreign.npz", "cut.npz"):
        assert "is damaged or is not a split file" in refusal(capsys, "digits", "--split", name)
    assert not Path("run").exists()


def test_a_sieve_that_keeps_nothing_stops_with_the_split_saved(capsys, monkeypatch):
    monkeypatch.setattr(stage_one, "sieve_scores", lambda logits, labels: logits.new_ones(len(labels)))
    assert "--sieve.beta" in refusal(capsys, "digits", *TINY, "--sieve.rule", "paper", "--sieve.no_class_thresholds")
    assert not load_split("run").clean.any() and not Path("run/model.safetensors").exists()
    assert "kept nothing" in refusal(capsys, "digits", "--split", "run/split.npz", "--out", "second")


def test_foreign_files_in_the_output_folder_survive(digits_run, capsys):
    Path("run").mkdir()
    shutil.copy(digits_run / "split.npz", "run")
    assert "no config.json" in refusal(capsys, "digits", *TINY, "--resume")
    assert (run_recipe("digits", *TINY, "--resume", "--out", "new") / "metrics.json").exists()
