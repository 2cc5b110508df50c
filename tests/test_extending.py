"""The seams: a user's own method and recipe, and a library call that leaves the process alone."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from helpers import ROOT, TINY, coloured_images, metrics_of

from cores_star import CoresStarError, register_method, train
from cores_star.cli.main import main
from cores_star.cli.recipe import launch
from cores_star.methods.registry import METHODS
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config, DataConfig, OptimiserConfig, SieveConfig
from cores_star.settings.flat import given_settings


def test_the_guides_method_trains_shows_in_the_help_and_compares(monkeypatch, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    flags = [*map(str, TINY), "--sieve.epochs", "1", "--consistency.epochs", "1"]
    monkeypatch.setitem(METHODS, "smoothed", replace(METHODS["ce"], target=None))  # so that it is taken out again
    monkeypatch.setattr(sys, "argv", ["smoothed.py", "--method", "smoothed", "--out", "run", *flags])
    exec(example, {"__name__": "__main__"})
    with pytest.raises(SystemExit):
        launch(Config(), "", ["--help"])
    assert "smoothed:" in capsys.readouterr().out
    main(["compare", "digits_star", "--methods", "ce", "smoothed", "--seeds", "0", "--out", "all", *flags])
    alone, smoothed, plain = (
        metrics_of(Path(run))["stages"]["supervised"]["loss"] for run in ("run", "all/smoothed-seed0", "all/ce-seed0")
    )
    assert alone > 0 and smoothed != plain and "`smoothed`" in Path("all/comparison.md").read_text()


def test_a_built_in_method_cannot_be_replaced():
    with pytest.raises(CoresStarError, match="built-in"):
        register_method("star", print)


@pytest.mark.parametrize(
    ("sieve", "rule", "clip"),
    [
        (SieveConfig(), "paper", None),
        (SieveConfig(rule="adaptive"), "adaptive", None),
        (replace(SieveConfig(), rule="adaptive"), "adaptive", None),
        (replace(SieveConfig(), epochs=5), "paper", None),
        (replace(SieveConfig(rule="adaptive"), optimiser=OptimiserConfig(clip=2.0)), "adaptive", 2.0),
    ],
)
def test_a_recipes_value_beats_the_preset_even_if_it_is_the_default(sieve, rule, clip):
    recipe = replace(Config(data=DataConfig(name="digits"), sieve=sieve), preset="paper")
    found = resolve_run(given_settings(recipe), {}, None, None, False).sieve
    assert (found.rule, found.optimiser.clip, found.optimiser.kind) == (rule, clip, "sgd")


def test_train_leaves_the_process_as_it_was(monkeypatch):
    monkeypatch.setattr("ctypes.CDLL.mallopt", lambda *_: pytest.fail("the allocator was tuned"), raising=False)
    AcceleratorState._reset_state(reset_partial_state=True)  # a benchmark may have run in this process
    theirs = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
    try:
        before = torch.get_num_threads(), torch.get_rng_state().tolist(), dict(os.environ)
        settings = {"model.width": 4, "sieve.epochs": 1, "consistency.epochs": 1, "threads": before[0] + 1}
        train(*coloured_images([10, 10]), settings=settings)
        assert (torch.get_num_threads(), torch.get_rng_state().tolist(), dict(os.environ)) == before
        assert (theirs.mixed_precision, theirs.gradient_accumulation_steps) == ("bf16", 4)
    finally:
        AcceleratorState._reset_state(reset_partial_state=True)
