"""The thorough effort, in whole runs. Finished runs are kept, so it resumes."""

from pathlib import Path

import torch
import tyro

from benchmarks.frozen_cases import Sources, case_images
from cores_star.cli.process import tune_process
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings

_METHODS: dict[str, Settings] = {
    "frozen": {"model.fine_tune": False},
    "star": {"model.fine_tune": True},
    "clean-only": {"model.fine_tune": True, "method": "clean-only"},
}


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = ("grocery/published", "grocery/alike25", "clothing/published", "clothing/empty90"),
    methods: tuple[str, ...] = tuple(_METHODS),
    seed: int = 0,
    threads: int = 1,
    out: Path = Path("runs/fine-tuning"),
) -> None:
    """`cases` are named as in benchmarks.pretrained. Cells are the test accuracy in per cent, and the minutes."""
    tune_process()
    torch.set_num_threads(threads)
    lines = [f"| Case | {' | '.join(methods)} |", "|---" * (len(methods) + 1) + "|"]
    for case in cases:
        (data, backbone), cells = case_images(case, seed, sources), []
        for method in methods:
            flags = {"preset": "pretrained", "seed": seed, "threads": threads} | backbone | _METHODS[method]
            config = resolve_run({"data.name": "arrays"}, flags, None, None, False)
            metrics = run(config, out / case / f"{method}-{seed}", resume=True, given=data)[1]
            cells.append(f"{100 * metrics['test_accuracy']:.1f} ({metrics['seconds'] / 60:.0f})")
        lines.append(f"| {case} | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
