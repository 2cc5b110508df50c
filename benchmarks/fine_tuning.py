"""The thorough effort, in whole runs. Finished runs are kept, so it resumes."""

from pathlib import Path

import torch
import tyro

from benchmarks.equal_compute import clean_only_epochs
from benchmarks.frozen_cases import Sources, case_images
from cores_star.cli.process import tune_process
from cores_star.run.pipeline import run
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.flat import Settings

_METHODS: dict[str, Settings] = {
    "frozen": {"model.fine_tune": False, "consistency.epochs": None},
    "star": {},
    "clean-only": {"method": "clean-only"},
}


def main(
    sources: tyro.conf.OmitArgPrefixes[Sources],
    cases: tuple[str, ...] = ("grocery/published", "grocery/alike25", "clothing/published", "clothing/empty90"),
    methods: tuple[str, ...] = ("frozen", "star", "clean-only"),
    epochs: int | None = None,
    seed: int = 0,
    threads: int = 1,
    out: Path = Path("runs/fine-tuning"),
    reviews: int | None = None,
) -> None:
    """`cases` are named as in benchmarks.pretrained. Cells are the test accuracy in per cent, and the minutes.

    After star, clean-only spends star's compute on more `epochs`.
    With 0 `reviews`, fine-tuning keeps the frozen features' posterior.
    """
    tune_process()
    torch.set_num_threads(threads)
    lines = [f"| Case | {' | '.join(methods)} |", "|---" * (len(methods) + 1) + "|"]
    for case in cases:
        (data, backbone), cells = case_images(case, seed, sources), []
        shared = {"preset": "pretrained", "model.fine_tune": True, "consistency.epochs": epochs} | backbone
        flags = {method: shared | {"seed": seed, "threads": threads} | _METHODS[method] for method in _METHODS}
        for method in methods:
            if reviews is not None and method != "frozen":
                flags[method]["consistency.reviews"] = reviews
            config = resolve_run({"data.name": "arrays"}, flags[method], None, None, False)
            metrics = run(config, out / case / f"{method}-{seed}", resume=True, given=data)[1]
            cells.append(f"{100 * metrics['test_accuracy']:.1f} ({metrics['seconds'] / 60:.0f})")
            if method == "star":
                labelled, unlabelled = int(data.labelled.sum()), int((~data.labelled).sum())
                plan, kept = make_plan(config, labelled, data.classes, unlabelled), 1 - metrics["flagged_share"]
                flags["clean-only"]["consistency.epochs"] = clean_only_epochs(plan, kept, labelled, unlabelled)
        lines.append(f"| {case} | {' | '.join(cells)} |")
    print("\n".join(lines))


if __name__ == "__main__":
    tyro.cli(main)
