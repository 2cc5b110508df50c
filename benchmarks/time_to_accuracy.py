"""A whole CIFAR-10 run from scratch, timed in plain ResNet-34 epochs (batch 64, 50,000 images)."""

import math
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tyro

from benchmarks.step import bare_step
from benchmarks.timing import seconds_of, start_runtime
from cores_star.models.resnet import resnet34
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.run.results.scoring import Scorer

PUBLISHED_ACCURACY = 0.8367
CONFIG = Path(__file__).parent / "configs" / "cifar10_hour.json"


def _resnet_epochs(device: torch.device, steps: int, batch: int) -> list[float]:
    """An epoch's seconds, as each of a few steps implies them."""
    network = resnet34(3, 32, 10, 64).to(device)
    step = bare_step(network, torch.optim.SGD(network.parameters(), 0.01), torch.randn(batch, 3, 32, 32, device=device))
    step()
    return [seconds_of(step) * math.ceil(50_000 / batch) for _ in range(steps)]


@contextmanager
def _timing_evaluation() -> Iterator[list[float]]:
    seconds, observe = [], Scorer.observe

    def timed(*arguments: Any) -> dict[str, Any]:
        started = time.perf_counter()
        figures = observe(*arguments)
        seconds.append(time.perf_counter() - started)
        return figures

    with patch.object(Scorer, "observe", timed):
        yield seconds


def main(
    labels: str, root: str | None = None, config: Path = CONFIG, seed: int = 0, steps: int = 2, batch: int = 64
) -> None:
    """`labels` is IDN_0.4_C10.pt. ResNet-34 is timed for `steps` steps before the run and again after it."""
    device = start_runtime().device
    flags = {"data.labels": labels, "data.root": root, "seed": seed}
    settings = resolve_run({"data.name": "cifar10"}, flags, config, None, False)
    epochs = _resnet_epochs(device, steps, batch)
    started = time.perf_counter()
    with _timing_evaluation() as evaluations:
        accuracy = run(settings, None)[1]["test_accuracy"]
    seconds = time.perf_counter() - started
    epoch = statistics.median(epochs + _resnet_epochs(device, steps, batch))
    print(f"Accuracy {accuracy:.2%} (published: {PUBLISHED_ACCURACY:.2%}) in {seconds:.0f} s")
    print(f"Scoring after the epochs took {sum(evaluations) / seconds:.1%} of that.")
    print(f"One ResNet-34 epoch: {epoch:.0f} s. Ratio: {seconds / epoch:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
