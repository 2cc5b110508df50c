"""Every benchmark, at a tiny size and on imitations of its data."""

import os
import pickle
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
import tyro
from helpers import ROOT, read_csv, textured

from benchmarks import scaling
from benchmarks.defects import write_defects
from cores_star.engine.embedding import fastest_embedding


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """CIFAR-10 with a label file, and the two photo sets, in their published layouts."""
    home, random = tmp_path_factory.mktemp("imitations"), np.random.default_rng(0)
    cifar, true = home / "cifar-10-batches-py", np.arange(100) % 10
    cifar.mkdir()
    for name in [f"data_batch_{n}" for n in range(1, 6)] + ["test_batch"]:
        pixels = (20 * true[:20, None] + random.integers(0, 60, (20, 3072))).astype(np.uint8)
        (cifar / name).write_bytes(pickle.dumps({b"data": pixels, b"labels": true[:20].tolist()}, 2))
    (cifar / "batches.meta").write_bytes(pickle.dumps({b"label_names": [b"class%d" % n for n in range(10)]}, 2))
    noisy = np.where(np.arange(100) % 7 == 0, (true + 1) % 10, true)
    workers = {f"random_label{number}": labels for number, labels in enumerate((noisy, true, np.roll(noisy, 10)), 1)}
    torch.save({"clean_label": true, "worse_label": noisy, "aggre_label": noisy, **workers}, home / "CIFAR-10_human.pt")
    names = [f"clothing/images/{n}.jpg" for n in range(40)]
    names += [f"grocery/dataset/{part}/Fruit/{n % 2}/{n}.jpg" for part in ("train", "test") for n in range(34)]
    for seed, name in enumerate(names):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        textured(seed, 64).save(home / name)
    rows = "".join(f"{n},{('Hat', 'Shoes')[n % 2]}\n" for n in range(40))
    (home / "clothing/images.csv").write_text("image,label\n" + rows)
    return home


FROZEN = "--root {data} --labels {data} --photos {data} --model {model} --other-model {model} --seeds 0"
HUMAN = "--labels {data}/CIFAR-10_human.pt:worse_label --root {data}"
# Each one's flags, and something that it prints once it has measured.
TINY = {
    "pretrained": (
        f"{FROZEN} --cases cifar10/aggregate cifar10/ambiguous15/50/thrice clothing/alike25",
        "| cifar10/aggregate | 15.0 |",
    ),
    "ablation": (f"{FROZEN} --cases cifar10/worst --changes nothing clean-only", "| clean-only | "),
    "annotators": (FROZEN.replace("--seeds", "--sets cifar10 --images 100 --seed"), "| cifar10 | CROWDLAB | "),
    "reviewing": (f"{FROZEN} --cases cifar10/worst", "Recall, at least 95"),
    "audit": ("--photos {data} --model {model} --each 4", "| grocery | unusable | 4 |"),
    "augmentation": ("--batch 8 --repeats 1", "cutout, against Kornia: "),
    "backbones": ("--photos {data} --choices {model}:32 --threads 1", f"| {fastest_embedding(images=1)} |"),
    "export_cifar": (f"{HUMAN} --out exported --count 20 --test-count 5", ""),
    "faults": ("--kills 1 --ranks 1", "1 runs equal to the uninterrupted one"),
    "fine_tuning": (
        FROZEN.replace("--seeds", "--cases cifar10@32/worst/40 --epochs 2 --test-stride 2 --seed"),
        "| cifar10@32/worst/40 | ",
    ),
    "from_scratch": (
        "--labels {data} --root {data} --cases cifar10-worst --seeds 0 --table table.csv "
        "--variants clean-only true-labels no-aligned --settings model.width=8 sieve.epochs=2 consistency.epochs=2",
        "| cifar10-worst | no-aligned | ",
    ),
    "poster_figures": (f"{HUMAN} --limit 40 --epochs 3 --out poster.png", "CE sieve: F-score"),
    "step": ("--preset fast --repeats 1 --images 300", "GFLOPS"),
    "time_to_accuracy": (f"{HUMAN} --config short.json --steps 1 --batch 2", "Ratio: "),
}


@pytest.mark.parametrize("name", TINY)
def test_a_benchmark_runs(name, data, tiny_timm, capsys):
    flags, printed = TINY[name]
    Path("short.json").write_text('{"preset": "fast", "sieve": {"epochs": 1}, "consistency": {"epochs": 1}}')
    try:
        tyro.cli(import_module(f"benchmarks.{name}").main, args=flags.format(data=data, model=tiny_timm).split())
    except SystemExit as stop:
        assert not stop.code
    assert printed in capsys.readouterr().out and (printed or len(list(Path().rglob("*.png"))) == 25)


def test_the_scaling_benchmarks_run(data, tiny_timm, capsys, monkeypatch):
    monkeypatch.setattr(scaling, "_apart", scaling._measured)  # a fresh process would spend its time on imports
    scaling.files(str(data), (40,))
    scaling.loader(data / "clothing/images.csv")
    scaling.features(300, 3, str(tiny_timm))
    printed = capsys.readouterr().out
    assert "40 files: " in printed and "in shuffled batches" in printed and "300 images in 3 classes" in printed


def test_each_imitated_piece_lies_in_one_part(data):
    parts = write_defects(sorted(data.glob("clothing/images/*")), Path())
    training, test = ({path.name[:4] for path, _ in parts[part]} for part in ("train", "test"))
    assert len(parts["train"]) == 3 * len(training) and len(training | test) == len(training) + len(test) == 40


def test_no_benchmark_is_left_out():
    runnable = {path.stem for path in (ROOT / "benchmarks").glob("*.py") if "__main__" in path.read_text()}
    assert runnable == {*TINY, "scaling", "gpu_check"}


def test_the_gpu_check_goes_through_everything_on_a_cpu():
    command = [ROOT / "scripts/gpu-check", "--tiny", "--out", Path().absolute()]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True)
    assert done.returncode == 0 and len(re.findall("^ok ", done.stdout, re.MULTILINE)) == 7, done.stdout + done.stderr
    timed = {(row["loop"], row["stage"]) for row in read_csv(Path("gpu_epochs.csv")) if float(row["epoch_seconds"])}
    assert timed == {(loop, stage) for loop in ("eager", "plain") for stage in ("sieve", "consistency")}
    assert [row["method"] for row in read_csv(Path("gpu_runs.csv"))] == ["star", "clean-only"]
