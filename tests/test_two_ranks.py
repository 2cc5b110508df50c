import dataclasses
import json
import math
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, assert_same_result, finish, free_port, metrics_of, read_csv, refusal, run_recipe, start
from stepping import OBJECTIVES, gradient

from cores_star import load_model, load_split
from cores_star.cli.main import main
from cores_star.data.sources.digits import load_digits
from cores_star.engine.checkpoints import Checkpoints
from cores_star.store.split import save_split

CORRUPTED = (0, 1, 39, 300)


@pytest.fixture(scope="module")
def pair(tmp_path_factory, digits_run, tiny_timm, photos):
    """The folder in which two_ranks.py ran, under a plain torchrun."""
    folder = tmp_path_factory.mktemp("pair")
    for count in CORRUPTED:
        save_split(
            folder / f"odd-{count}.npz", dataclasses.replace(load_split(digits_run), clean=np.arange(301) >= count)
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        torchrun = (
            "-m",
            "torch.distributed.run",
            "--nproc_per_node",
            2,
            "--master_addr",
            "127.0.0.1",
            "--master_port",
            free_port(),
        )
        process = start(
            *torchrun, ROOT / "tests/two_ranks.py", tiny_timm, photos, CORES_STAR_CACHE=str(folder / "cache")
        )
        output = finish(process)
    assert process.returncode == 0, output
    return folder


@pytest.fixture(scope="module")
def notes(pair):
    return [json.loads((pair / f"notes-{rank}.json").read_text()) for rank in (0, 1)]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_two_ranks_have_the_one_process_gradient(pair, objective):
    for rank in (0, 1):
        theirs = torch.load(pair / f"gradient-{objective}-{rank}.pt")
        torch.testing.assert_close(theirs, gradient(*objective), atol=1e-5, rtol=1e-4)


def test_a_step_has_one_collective(notes):
    assert notes[0]["collectives in sieve"] == notes[0]["collectives in consistency"] == 1


def test_batch_and_rate_follow_the_processes_unless_the_batch_is_fixed(notes):
    assert notes[0]["batch sizes"] == [[512, 384, 0.09899], [256, 384, 0.07]]


def test_a_weight_average_leaves_both_ranks_with_one_model(notes):
    assert notes[0]["averaged"] == notes[1]["averaged"]


def test_one_posterior_per_sample_on_both_ranks_and_one_writer(pair, notes):
    assert metrics_of(pair / "whole")["world_size"] == 2
    assert len({row["id"] for row in read_csv(pair / "whole/label_issues.csv")}) == len(notes[0]["posterior"]) == 101
    assert notes[0]["posterior"] == notes[1]["posterior"]
    assert "model.safetensors" in notes[0]["written"] and notes[1]["written"] == []


def test_a_model_from_two_processes_scores_the_same_on_one(pair):
    test = load_digits().held_out
    predicted = load_model(pair / "whole")(torch.from_numpy(test.images)).argmax(1).numpy()
    assert (predicted == test.labels).mean() == metrics_of(pair / "whole")["test_accuracy"]


def test_resuming_on_two_processes_or_on_one(pair, notes):
    assert [rank["stopped"] for rank in notes] == [143, 143]
    assert_same_result(pair / "resumed", pair / "whole")
    alone = metrics_of(run_recipe("digits", "--resume", "--out", pair / "for-one-process"))
    assert (
        alone["world_size"] == 1
        and alone["stages"]["sieve"]["loss"] == metrics_of(pair / "whole")["stages"]["sieve"]["loss"]
    )


@pytest.mark.parametrize("count", CORRUPTED)
def test_lopsided_splits_neither_hang_nor_diverge(pair, count):
    assert math.isfinite(metrics_of(pair / f"odd-{count}")["stages"]["consistency"]["loss"])


def test_nan_on_one_rank_stops_both_and_spares_the_checkpoint(pair, notes):
    assert [rank["nan"] for rank in notes] == [1, 1]
    checkpoint = Checkpoints(pair / "nan/checkpoints").newest()
    assert len(checkpoint.history) == 1 and all(tensor.isfinite().all() for tensor in checkpoint.tensors.values())


def test_nodes_need_no_shared_cache(pair, notes):
    assert [sum(rank["embedded"]) for rank in notes] == [37, 37] and (pair / "frozen/metrics.json").exists()


def test_both_ranks_learn_from_one_review_of_a_thawed_backbone(pair, notes):
    assert notes[0]["reviewed"] == notes[1]["reviewed"] != load_split(pair / "thawed").scores.tolist()


def test_a_signal_to_one_rank_saves_within_the_epoch_and_resumes_exactly(pair, notes):
    assert [rank["within"] for rank in notes] == [143, 143] and "-step-" in notes[0]["saved within"][0]
    assert_same_result(pair / "within", pair / "paper")


def test_when_a_rank_dies_the_other_exits_even_without_a_launcher():
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = (
        ROOT / "recipes/digits_star.py",
        *TINY,
        "--sieve.epochs",
        5000,
        "--checkpoint_seconds",
        1,
        "--out",
        "run",
    )
    ranks = [start(*command, **group, RANK=rank, LOCAL_RANK=rank) for rank in "01"]
    deadline = time.monotonic() + 180
    while (
        not list(Path("run").glob("checkpoints/*.safetensors"))
        and ranks[0].poll() is None
        and time.monotonic() < deadline
    ):
        time.sleep(0.1)
    ranks[1].kill()
    finish(ranks[1])
    output = finish(ranks[0], timeout=60)
    assert ranks[0].returncode == 1 and "another process of this run has ended" in output and "Traceback" not in output


def test_compare_gives_each_process_runs_of_its_own(monkeypatch):
    command = ["compare", "digits_star", "--methods", "ce", "star", "--seeds", "0", "--out", "c", *map(str, TINY)]
    for rank, finished in (("1", ["star-seed0"]), ("0", ["ce-seed0", "comparison.md", "comparison.png", "star-seed0"])):
        for name, value in {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": "2"}.items():
            monkeypatch.setenv(name, value)
        main(command)
        assert sorted(path.name for path in Path("c").iterdir()) == finished
    assert metrics_of(Path("c/star-seed0"))["world_size"] == 1


def test_unconnected_ranks_are_refused(monkeypatch, capsys):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "cannot form a group" in refusal(capsys, "digits", *TINY)
