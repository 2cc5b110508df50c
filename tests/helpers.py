import csv
import json
import os
import socket
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cores_star.cli.recipe import launch

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
BRIEF = ("--sieve.epochs", 3, "--consistency.epochs", 3, "--threads", 1)
SHORT = (*BRIEF, "--model.width", 8)
TINY = (*SHORT, "--data.limit", 301, "--sieve.batch_size", 50, "--consistency.batch_size", 40)
COLOURS = [(200, 40, 40), (40, 200, 40), (40, 40, 200), (200, 200, 40)]


def run_recipe(name, *flags):
    """In this process, which spares the seconds that a launch spends on imports."""
    flags = [str(flag) for flag in flags]
    if "--out" not in flags:
        flags += ["--out", "run"]
    launch(import_module(f"cores_star.recipes.{name}_star").CONFIG, "", flags)
    return Path(flags[flags.index("--out") + 1])


def refusal(capsys, name, *flags):
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        run_recipe(name, *flags)
    assert stop.value.code not in (0, None)
    return capsys.readouterr().err


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start(*command, **environment):
    return subprocess.Popen(
        [sys.executable, *map(str, command)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process, timeout=240):
    try:
        return process.communicate(timeout=timeout)[0]
    finally:
        process.kill()


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def same_weights(first, second):
    a, b = load_file(first / "model.safetensors"), load_file(second / "model.safetensors")
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)


def assert_same_result(first, second):
    assert same_weights(first, second)
    assert (first / "label_issues.csv").read_bytes() == (second / "label_issues.csv").read_bytes()
    with np.load(first / "split.npz") as a, np.load(second / "split.npz") as b:
        assert np.array_equal(a["clean"], b["clean"]) and np.array_equal(a["scores"], b["scores"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def events_of(run):
    return EventAccumulator(str(run / "tensorboard"), size_guidance={"scalars": 0, "histograms": 0}).Reload()


def coloured_images(sizes, side=12, seed=0):
    """Noisy squares, [count, side, side, 3], with one colour per class."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(seed).normal(0, 25, (len(labels), side, side, 3))
    return (np.array(COLOURS)[labels, None, None] + noise).clip(0, 255).astype(np.uint8), labels


def textured(seed, side=96):
    """A picture with structure at every scale, as a photo has."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side)) for n in (3, 8, 20, 48)
    ]
    return Image.fromarray(np.average(layers, 0, [4, 2, 1, 1]).astype(np.uint8))


def write_photos(folder, sizes):
    images, labels = coloured_images(list(sizes.values()), side=20)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / list(sizes)[label] / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def frozen(backbone, root):
    return (*BRIEF, "--preset", "pretrained", "--model.name", backbone, "--model.input_size", 28, "--data.root", root)


def clusters(sizes, rate=0.0, kind="symmetric", apart=3.5, dimensions=16, seed=0):
    """Features, given labels and true classes."""
    random, classes = np.random.default_rng(seed), len(sizes)
    true = np.repeat(np.arange(classes), sizes)
    features = apart * np.eye(dimensions)[true] + random.normal(size=(len(true), dimensions))
    step = 1 if kind == "pair" else random.integers(1, classes, len(true))
    return features.astype(np.float32), np.where(random.random(len(true)) < rate, (true + step) % classes, true), true


def download(page, path, button="#download"):
    with page.expect_download() as pending:
        page.click(button)
    pending.value.save_as(path)
    return Path(path)
