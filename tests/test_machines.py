"""What can be checked of other devices, systems and failures on a CPU under Linux."""

import errno
import json
import re
import signal
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import accelerate.optimizer
import numpy as np
import pytest
import torch
from helpers import SHORT, TINY, assert_same_result, coloured_images, refusal, run_recipe
from stepping import first_step, prepare
from torch.utils._python_dispatch import TorchDispatchMode

from augment import DRAWS_PER_IMAGE
from augment.spatial import crop_and_flip, gathered_crops
from cores_star import load_split, train
from cores_star.cli import recipe
from cores_star.cli.main import main
from cores_star.commands import selftest
from cores_star.common import files as writing
from cores_star.engine import loop, runtime
from cores_star.run import preparation
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config


def test_selftest_goes_on_after_a_failure_and_names_it(monkeypatch, capsys):
    monkeypatch.setattr(selftest._Bench, "train", lambda *arguments: 1 / 0)
    with pytest.raises(SystemExit):
        main(["selftest"])
    report, error = capsys.readouterr()
    assert "FAILED   backbone      ZeroDivisionError" in report and "fp32, bf16, resume" in error


@pytest.mark.parametrize("flip", [True, False])
def test_a_gpus_crops_are_the_cpus(flip):
    images, draws = torch.rand(50, 3, 9, 12), torch.rand(50, DRAWS_PER_IMAGE)
    padded = torch.nn.functional.pad(images, [2] * 4)
    assert torch.equal(gathered_crops(padded, draws, 2, flip), crop_and_flip(images, draws, 2, flip))


@pytest.mark.parametrize("stage", ["sieve", "consistency"])
def test_a_step_uses_nothing_that_mps_lacks(stage):
    """By PyTorch's own table of operators. MPS has no float64 either."""
    used = set()

    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            result = operator(*arguments, **options or {})
            if torch.is_tensor(result) and result.is_meta:
                assert result.dtype != torch.float64, operator
                used.add(operator.name().removeprefix("aten::"))
            return result

    with prepare(stage, "ours", "meta", {"augment.policy": "autoaugment"}) as step, Recording():
        step.objective.optimiser = replace(step.objective.optimiser, clip=5.0)
        first_step(step, step.network.train())
    table = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    entries = {entry.partition("(")[0]: entry for entry in table.split("\n- func: ")}

    def supported(name):
        delegate = re.search(r"structured_delegate: (\S+)", entries[name])
        if re.search("MPS[,:]|Composite", entries[name].replace("SparseMPS", "")) or not re.search(
            "dispatch:|delegate", entries[name]
        ):
            return True
        return bool(delegate) and supported(delegate[1])

    assert len(used) > 40 and [name for name in used if not supported(name)] == []


def test_a_resumed_adamw_keeps_its_step_counts_on_the_host(monkeypatch, capsys):
    flags = (*TINY, "--method", "ce", "--sieve.optimiser.kind", "adamw")
    with monkeypatch.context() as patch:
        patch.setattr(loop, "say", lambda line: signal.raise_signal(signal.SIGTERM))
        refusal(capsys, "digits", *flags)
    moved = []
    monkeypatch.setattr(accelerate.optimizer, "move_to_device", lambda state, device: moved.append(state) or state)
    run_recipe("digits", "--resume")
    assert "Resuming after epoch 1" in capsys.readouterr().out and not any(state["state"] for state in moved)


def test_several_processes_on_a_mac_use_its_cpu(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert runtime.has_gpu()
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert not runtime.has_gpu()


@pytest.mark.parametrize(
    ("flags", "preset"),
    [({}, "full"), ({"model.width": 16}, "fast"), ({"model.name": "fastnet", "model.width": 16}, "full")],
)
def test_a_gpus_default_preset_takes_the_flags_that_a_cpus_does(flags, preset, monkeypatch):
    monkeypatch.setattr(runtime, "has_gpu", lambda: True)
    assert resolve_run({"data.name": "digits"}, flags, None, None, False).preset == preset


def test_windows_gets_its_own_quotes_and_a_second_try_at_a_rename(monkeypatch):
    refusals, replace = [PermissionError()], Path.replace

    def busy_once(source, target):
        if refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", busy_once)
    writing.write_bytes(Path("file"), b"whole")
    assert Path("file").read_bytes() == b"whole"
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert recipe._how_to_continue([Path(r"C:\My runs\a")]).endswith(r'--out "C:\My runs\a" --resume')


def test_nodes_that_do_not_share_the_runs_folder_are_told(monkeypatch, capsys):
    monkeypatch.setattr(preparation, "_SECONDS_TO_APPEAR", 1)
    monkeypatch.setattr(runtime.Runtime, "everywhere", lambda self, holds: False)
    assert "a disk that they all share" in refusal(capsys, "digits", *TINY)


@pytest.mark.parametrize("too_much", [lambda: torch.empty(2**60, dtype=torch.uint8), lambda: np.empty(2**60, "u1")])
def test_running_out_of_memory_is_one_message_and_loses_nothing(digits_run, monkeypatch, capsys, too_much):
    with monkeypatch.context() as patch:
        patch.setattr(loop, "say", lambda line: too_much())
        patch.setenv("TORCHELASTIC_ERROR_FILE", "error.json")
        message = refusal(capsys, "digits", *TINY)
    assert "out of memory" in message and "--accumulation" in message and "--resume" in message
    assert json.loads(Path("error.json").read_text())["message"]["extraInfo"]["py_callstack"] == message.strip()
    assert_same_result(run_recipe("digits", "--resume"), digits_run)


@pytest.mark.parametrize(("place", "remedy"), [("run", "permissions"), ("cache", "CORES_STAR_CACHE")])
def test_a_read_only_folder_is_named(photos, monkeypatch, capsys, place, remedy):
    mkdir = Path.mkdir

    def read_only(path, *arguments, **options):
        if place in path.parts[:1]:
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return mkdir(path, *arguments, **options)

    monkeypatch.setenv("CORES_STAR_CACHE", "cache")
    monkeypatch.setattr(Path, "mkdir", read_only)
    message = refusal(capsys, "images", *SHORT, "--data.root", photos)
    assert "Read-only" in message and place in message and remedy in message


@pytest.mark.parametrize(
    "flags",
    [
        ("--method", "ce", "--sieve.beta", 1),
        ("--method", "cores", "--consistency.weight", 2),
        ("--method", "clean-only", "--consistency.weight", 2),
        ("--assumed_noise", 0.2),
        ("--model.name", "resnet18", "--model.width", 8),
        ("--data.image_size", 64),
        ("--method", "clean-only", "--consistency.temperature", 1),
    ],
)
def test_a_flag_without_effect_is_an_error(capsys, flags):
    assert f"{flags[-2]} can have no effect" in refusal(capsys, "digits", *flags) and not Path("run").exists()


def test_a_split_keeps_the_record_of_its_stage_one(digits_run, capsys):
    for flags in (("--sieve.beta", 5), ("--sieve.epochs", 9)):
        assert "--split skips stage one" in refusal(capsys, "digits", "--split", digits_run, *flags)
    Path("other.json").write_text('{"sieve": {"beta": 5}}')
    run = run_recipe("digits", *TINY, "--split", digits_run, "--config", "other.json")
    assert (
        json.loads((run / "config.json").read_text())["sieve"]["beta"] == load_split(digits_run).settings["sieve.beta"]
    )


@pytest.mark.parametrize("tested", [True, False])
def test_blank_images_and_chance_accuracy_are_warned_of(capsys, tested):
    images, labels = coloured_images([30, 30])
    settings = {"sieve.epochs": 2, "consistency.epochs": 2, "model.width": 4}
    train(images, labels, test=(images, labels) if tested else None, settings=settings)
    assert "Warning" not in capsys.readouterr().err
    run = train(images * 0, labels, test=(images * 0, labels) if tested else None, settings=settings)
    for text in (capsys.readouterr().err, (run.folder / "report.html").read_text()):
        assert "60 of 60 images are blank" in text and "no better than chance" in text


def test_selftest_notices_a_model_that_does_not_learn(monkeypatch):
    monkeypatch.setattr("cores_star.engine.step.learning_rate_at", lambda *_: 0.0)
    with runtime.open_runtime(Config()) as running:
        passed, measured = selftest._backbone(selftest._Bench(running, Path().absolute()))
    assert not passed and "did not move" in measured
