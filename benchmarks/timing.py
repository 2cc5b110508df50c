"""Timing rivals side by side, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

from cores_star.cli.process import tune_process
from cores_star.engine.runtime import Runtime
from cores_star.settings.config import Config


def start_runtime(threads: int | None = None) -> Runtime:
    tune_process()
    runtime = Runtime(Config(threads=threads))
    print(f"Device {runtime.device}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    return runtime


def seconds_of(work: Callable[[], object], calls: int = 1) -> float:
    _wait_for_device()
    started = time.perf_counter()
    for _ in range(calls):
        work()
    _wait_for_device()
    return (time.perf_counter() - started) / calls


def interleaved_medians(rivals: Mapping[str, Callable[[], object]], repeats: int, calls: int = 1) -> dict[str, float]:
    """Seconds per call. The first round only warms up."""
    rounds = [{name: seconds_of(work, calls) for name, work in rivals.items()} for _ in range(repeats + 1)]
    return {name: statistics.median(timings[name] for timings in rounds[1:]) for name in rivals}


def _wait_for_device() -> None:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
