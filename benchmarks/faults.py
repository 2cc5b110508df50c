"""Kill runs with SIGKILL at random moments, resume them, and compare each with an uninterrupted run."""

import logging
import multiprocessing
import os
import random
import socket
import sys
import tempfile
import time
from collections import Counter
from multiprocessing.process import BaseProcess
from pathlib import Path

import tyro
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cores_star.store.split import load_split

_EPOCHS = 4
_FLAGS = (
    f"--sieve.epochs {_EPOCHS} --consistency.epochs {_EPOCHS} --data.limit 401 --model.width 16 --threads 1 --resume"
    " --checkpoint_seconds 0.2"
)
# Workers fork from a server that has done the imports, so that kills land in the run and not in its start-up.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    ["cores_star.run.pipeline", "cores_star.cli.recipe", "sklearn.datasets", "torch._dynamo"]
)


def _work(out: Path, environment: dict[str, str]) -> None:
    from cores_star.recipes.digits_star import CONFIG

    from cores_star.cli.recipe import launch

    os.environ.update(environment, ACCELERATE_USE_CPU="1")  # a GPU does not repeat a run bit for bit
    sys.stdout = sys.stderr = out.with_suffix(".log").open("a")
    launch(CONFIG, "", [*_FLAGS.split(), "--out", str(out)])


def _start(out: Path, ranks: int) -> list[BaseProcess]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    group |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    environments = (
        [group | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(ranks)] if ranks > 1 else [{}]
    )
    workers: list[BaseProcess] = [_PROCESSES.Process(target=_work, args=(out, each)) for each in environments]
    for worker in workers:
        worker.start()
    return workers


def _finish(out: Path, workers: list[BaseProcess]) -> None:
    for worker in workers:
        worker.join(300)
        if worker.exitcode != 0:
            raise SystemExit(f"A worker ended with {worker.exitcode}:\n{out.with_suffix('.log').read_text()}")


def _kill_once(out: Path, ranks: int, delay: float, mid_write: bool) -> bool:
    """False if the run finished first."""
    workers = _start(out, ranks)
    workers[0].join(delay)
    while mid_write and workers[0].is_alive() and not any(out.glob("checkpoints/*.partial")):
        pass
    if (out / "metrics.json").exists() or not workers[0].is_alive():
        _finish(out, workers)
        return False
    for worker in workers:
        worker.kill()
    for worker in workers:
        worker.join()
    return True


def _result(out: Path) -> tuple[object, ...]:
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    curve = [
        (event.step, event.value) for stage in ("sieve", "consistency") for event in events.Scalars(f"{stage}/loss")
    ]
    weights = {name: array.tobytes() for name, array in load_file(out / "model.safetensors").items()}
    return weights, load_split(out).scores.tobytes(), (out / "label_issues.csv").read_bytes(), curve


def _trial(folder: Path, ranks: int, kills: int, chance: random.Random) -> Counter[str]:
    workers = _start(folder / "whole", ranks)
    started = time.perf_counter()
    _finish(folder / "whole", workers)
    seconds = time.perf_counter() - started
    counts: Counter[str] = Counter()
    while counts["kills"] < kills:
        out = folder / f"run{counts['runs']}"
        while counts["kills"] < kills and _kill_once(
            out, ranks, chance.uniform(0, 0.6 * seconds), counts["kills"] % 3 == 0
        ):
            counts["kills"] += 1
            counts["kills that left a half-written file"] += any(out.rglob("*.partial"))
        _finish(out, _start(out, ranks))
        counts["runs"] += 1
        counts["runs equal to the uninterrupted one"] += _result(out) == _result(folder / "whole")
    return counts


def main(kills: int = 50, ranks: tuple[int, ...] = (1, 2), seed: int = 0) -> None:
    """The kills are shared between the process counts. Every third one aims at a checkpoint write."""
    logging.getLogger("tensorboard").setLevel(logging.ERROR)  # it warns of every resume
    failed = False
    for count in ranks:
        with tempfile.TemporaryDirectory() as folder:
            counts = _trial(Path(folder), count, kills // len(ranks), random.Random(seed))
        print(f"{count} rank(s):", ", ".join(f"{number} {name}" for name, number in counts.items()), flush=True)
        failed |= counts["runs"] != counts["runs equal to the uninterrupted one"]
    raise SystemExit(failed)


if __name__ == "__main__":
    tyro.cli(main)
