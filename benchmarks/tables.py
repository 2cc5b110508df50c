"""The tables in benchmarks/results: a row for each run, with its command and hardware."""

import csv
import platform
import re
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

RESULTS = Path(__file__).parent / "results"
Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines())) if path.exists() else []


def add_row(path: Path, row: Row) -> None:
    """Several benchmarks may write to one table at a time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")), path.open("a", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(row), lineterminator="\n")
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def hardware(threads: int, precision: str) -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.get_device_name()}; {precision}"
    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [found[1] for key in ("model name", "cpu family") if (found := re.search(rf"{key}\s*: (.*)", about))]
    return f"{' family '.join(names) or platform.processor()}; {threads} x CPU; {precision}"
