"""Time and peak memory per image of whole runs, from the data to the report, at two sizes."""

import contextlib
import io
import multiprocessing
import resource
import statistics
import tempfile
import time

import numpy as np
import tyro

from cores_star.run.api import train


def _measure(count: int, side: int, width: int) -> tuple[float, float]:
    """Seconds, and the bytes that the run added to the process's peak."""
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    random = np.random.default_rng(0)
    true = random.integers(0, 10, count)
    images = random.integers(0, 128, (count, 3, side, side), dtype=np.uint8)
    images += random.integers(0, 128, (10, 3, 1, 1), dtype=np.uint8)[true]
    labels = np.where(random.random(count) < 0.4, random.integers(0, 10, count), true)
    settings = {"preset": "fast", "model.width": width, "sieve.epochs": 1, "consistency.epochs": 1}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as out, contextlib.redirect_stdout(io.StringIO()):
        train(images, labels, settings=settings, out=out)
    return time.perf_counter() - started, 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)


def main(sizes: tuple[int, int] = (50_000, 500_000), side: int = 8, width: int = 4, repeats: int = 3) -> None:
    """Small images and a narrow network leave the bookkeeping, which is what might not scale, in plain view."""
    results: dict[int, list[tuple[float, float]]] = {count: [] for count in sizes}
    for count in sizes * repeats:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            results[count].append(pool.apply(_measure, (count, side, width)))
    per_image = [[statistics.median(values) / count for values in zip(*results[count], strict=True)] for count in sizes]
    for count, (seconds, memory) in zip(sizes, per_image, strict=True):
        print(f"{count:,} images: {1e6 * seconds:.0f} µs and {memory:,.0f} bytes per image")
    print(f"Ratios: time {per_image[1][0] / per_image[0][0]:.2f}, memory {per_image[1][1] / per_image[0][1]:.2f}")


if __name__ == "__main__":
    tyro.cli(main)
