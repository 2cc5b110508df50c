"""The pretrained preset on long tails, two classes and a few hundred images."""

from pathlib import Path

import tyro

from benchmarks.small_cases import train_case

CASES = ("tail-100", "tail-10", "tail-10-symmetric", "two-classes", "human-300")


def main(labels: Path, root: str | None = None, seed: int = 0, threads: int | None = None) -> None:
    """`labels` is the folder of the label files. The rarest classes are the last tenth."""
    print("| Data | Images | Flagged (%) | Of the rarest (%) | F1 | Accuracy (%) | With ce (%) |\n" + "|---" * 7 + "|")
    for case in CASES:
        star, ce = (
            train_case(case, labels, root, {"method": method, "seed": seed, "threads": threads})
            for method in ("star", "ce")
        )
        classes = list(star["classes"].values())
        rarest = classes[-max(len(classes) // 10, 1) :]
        flagged = 1 - sum(counts["kept"] for counts in rarest) / sum(counts["images"] for counts in rarest)
        cells = [
            case,
            f"{sum(counts['images'] for counts in classes):,}",
            f"{100 * star['flagged_share']:.1f}",
            "" if star["noise_rate"] else f"{100 * flagged:.1f}",
            f"{star['detection']['f1']:.2f}" if star["noise_rate"] else "",
            *(f"{100 * metrics['test_accuracy']:.1f}" for metrics in (star, ce)),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
