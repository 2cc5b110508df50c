import errno
import os
import signal
import threading
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import (
    SHORT,
    TINY,
    assert_same_result,
    coloured_images,
    contents,
    events_of,
    metrics_of,
    refusal,
    run_recipe,
    same_weights,
    write_photos,
)
from torch import nn

from cores_star import train
from cores_star.engine import step as stepping
from cores_star.engine.checkpoints import Checkpoints
from cores_star.store.run_folder import RunFolder


@pytest.fixture
def interrupt(capsys):
    """Run until `epochs` are done, then signal this process just before the next one ends, or after the last."""

    def run(epochs, *flags, recipe="digits", number=signal.SIGINT, last=False):
        hold = Checkpoints.hold

        def hold_or_stop(self, checkpoint):
            if len(checkpoint.history) <= epochs:
                hold(self, checkpoint)
            if len(checkpoint.history) == epochs + (not last):
                signal.raise_signal(number)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Checkpoints, "hold", hold_or_stop)
            return refusal(capsys, recipe, *flags)

    return run


@pytest.mark.parametrize("epochs", [0, 1, 3, 4, 6])
def test_a_resumed_run_equals_an_uninterrupted_one(digits_run, interrupt, epochs):
    message = interrupt(epochs, *TINY, number=signal.SIGTERM if epochs % 2 else signal.SIGINT, last=epochs == 6)
    assert "Continue with" in message and "--out run --resume" in message
    run = run_recipe("digits", "--resume")
    assert_same_result(run, digits_run)
    events = events_of(run)
    steps = [event.step for stage in ("sieve", "consistency") for event in events.Scalars(f"{stage}/loss")]
    # A stage's first point is written with its second, so it may be written again.
    assert sorted(set(steps)) == [1, 2, 3, 4, 5, 6] and steps == sorted(steps) and len(steps) <= 7


@pytest.mark.parametrize(
    "flags",
    [
        ("--sieve.rule", "paper", "--sieve.split_at", 0.3, "--sieve.optimiser.kind", "sgd"),
        ("--method", "elr"),
        ("--method", "dividemix", "--consistency.epochs", 12),
        ("--method", "ce-adjusted", "--sieve.optimiser.kind", "adamw", "--sieve.optimiser.learning_rate", 0.01),
    ],
)
def test_other_methods_and_optimisers_resume_exactly(interrupt, flags):
    interrupt(2, *TINY, *flags)
    assert same_weights(run_recipe("digits", "--resume"), run_recipe("digits", *TINY, *flags, "--out", "whole"))


def test_the_weight_average_resumes_exactly(interrupt):
    flags = (*TINY, "--preset", "long", "--consistency.optimiser.average", 0.3)
    interrupt(4, *flags)
    assert_same_result(run_recipe("digits", "--resume"), run_recipe("digits", *flags, "--out", "whole"))


def test_changed_settings_or_data_are_refused(interrupt, capsys):
    photos = write_photos(Path("photos"), {"red": 8, "green": 8})
    interrupt(1, *SHORT, "--data.root", photos, recipe="images")
    before = contents(Path("run"))
    assert "--sieve.epochs was 3, now 5" in refusal(capsys, "images", "--resume", "--sieve.epochs", 5)
    (photos / "red/000.png").write_bytes((photos / "red/001.png").read_bytes())
    assert "has changed" in refusal(capsys, "images", "--resume")
    assert contents(Path("run")) == before


def test_a_damaged_newest_checkpoint_falls_back(digits_run, interrupt, capsys):
    interrupt(4, *TINY)
    newest = max(Path("run/checkpoints").iterdir())
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    assert_same_result(run_recipe("digits", "--resume"), digits_run)
    assert f"{newest.name} is damaged" in capsys.readouterr().err


def test_a_full_disk_leaves_the_last_checkpoint_usable(digits_run, capsys):
    def fsync(descriptor):
        if Path("run/checkpoints/epoch-0000002-step-000000001.safetensors").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert "No space left" in refusal(capsys, "digits", *TINY, "--checkpoint_seconds", 0)
    assert not list(Path("run").rglob("*.partial"))
    assert_same_result(run_recipe("digits", "--resume"), digits_run)


def test_a_nan_loss_leaves_the_last_checkpoint_usable(digits_run, capsys):
    with pytest.MonkeyPatch.context() as patch:
        rate_at = stepping.learning_rate_at
        patch.setattr(
            stepping, "learning_rate_at", lambda done, settings: rate_at(done, settings) if done < 0.5 else float("nan")
        )
        assert "NaN or infinite in sieve epoch 2" in refusal(capsys, "digits", *TINY)
    assert_same_result(run_recipe("digits", "--resume"), digits_run)


def test_checkpoints_go_by_time_and_are_written_beside_the_training_thread(monkeypatch):
    written, save = [], Checkpoints.save

    def noted(self, checkpoint):
        written.append((len(checkpoint.history), threading.current_thread() is threading.main_thread()))
        save(self, checkpoint)

    monkeypatch.setattr(Checkpoints, "save", noted)
    run_recipe("digits", *TINY)
    assert written == [(3, False), (6, False)]  # only the stages' ends, in so short a run


def test_two_runs_cannot_share_a_folder(capsys):
    with RunFolder(Path("run")).lock():
        assert "Another run is writing" in refusal(capsys, "digits", *TINY, "--resume")


@pytest.mark.parametrize(
    ("flags", "step"),
    [((), 3), ((), 24), (("--sieve.rule", "paper"), 8), (("--sieve.rule", "paper"), 5), (("--method", "elr"), 9)],
)
def test_sigterm_saves_within_the_epoch(digits_run, capsys, flags, step):
    steps, train_step = [], stepping.Step._whole

    def counted(*arguments):
        steps.append(None)
        if len(steps) == step + 1:
            signal.raise_signal(signal.SIGTERM)
        return train_step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stepping.Step, "_whole", counted)
        assert "Continue with" in refusal(capsys, "digits", *TINY, *flags)
        assert len(steps) == step + 1
        run = run_recipe("digits", "--resume")
        taken = len(steps)
        whole = run_recipe("digits", *TINY, *flags, "--out", "whole")
    assert len(steps) == 2 * taken  # no step was repeated
    assert (
        same_weights(run, whole)
        and contents(run)[run / "label_issues.csv"] == contents(whole)[whole / "label_issues.csv"]
    )
    losses = [[stage["loss"] for stage in metrics_of(folder)["stages"].values()] for folder in (run, whole)]
    assert losses[0] == losses[1]


def test_a_kill_loses_only_the_steps_since_the_timed_checkpoint_even_with_dropout():
    images, labels = coloured_images([40, 40])
    settings = {"sieve.epochs": 2, "consistency.epochs": 1, "checkpoint_seconds": 0}

    def trained(out, fail_at=None):
        torch.manual_seed(0)
        network, passes = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(432, 2)), count()

        def fail(module, inputs):
            if module.training and next(passes) == fail_at:
                raise SystemError

        with network.register_forward_pre_hook(fail):
            return train(images, labels, network=network, settings=settings, out=out, resume=True).folder

    with pytest.raises(SystemError):
        trained("run", 8)
    assert Checkpoints(Path("run/checkpoints")).newest().within["steps"] == 3
    assert same_weights(trained("run"), trained("whole"))
