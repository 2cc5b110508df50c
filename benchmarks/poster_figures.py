"""The poster's two figures from runs of the paper preset: score histograms, and the sieve's F-score by epoch."""

from pathlib import Path

import numpy as np
import tyro
from matplotlib.figure import Figure

from cores_star.data.loading import load_data
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.schedules import milestone
from cores_star.report.sections.training import FLAGGED_COLOUR, KEPT_COLOUR
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.flat import Settings
from cores_star.store.split import load_split

SIEVES: dict[str, Settings] = {"CORES²": {}, "CE sieve": {"sieve.beta": 0.0}}


def main(
    labels: str,
    root: str | None = None,
    limit: int = 10_000,
    epochs: int = 50,
    model: str = "fastnet",
    runs: Path = Path("runs/poster"),
    out: Path = Path("docs/images/poster.png"),
) -> None:
    """`labels` is a CIFAR-10 label file, such as IDN_0.4_C10.pt."""
    shared = {"preset": "paper", "method": "cores", "model.name": model, "sieve.epochs": epochs}
    shared |= {"data.labels": labels, "data.root": root, "data.limit": limit}
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    *histograms, curves = figure.subplots(1, 3)
    for number, (axes, (name, settings)) in enumerate(zip(histograms, SIEVES.items(), strict=True)):
        folder = runs / str(number)
        config = resolve_run({"data.name": "cifar10"}, shared | settings, None, folder, True)
        run(config, folder, resume=True)
        split, checkpoint = load_split(folder), Checkpoints(folder / "checkpoints").newest()
        assert checkpoint is not None
        right = split.labels == load_data(config).true_labels
        low, high = np.quantile(split.scores, [0.002, 0.98])
        bins = np.linspace(low, high, 60)
        for chosen, label, colour in ((right, "truly clean", KEPT_COLOUR), (~right, "truly corrupted", FLAGGED_COLOUR)):
            axes.hist(split.scores[chosen].clip(bins[0], bins[-1]), bins, alpha=0.6, color=colour, label=label)
        axes.axvline(0, color="black", linestyle=":", label="threshold")
        axes.set(title=f"{name}: scores at the split", xlabel="score (tails clipped)", ylabel="images")
        f_scores = [record["clean_f1"] for record in checkpoint.history]
        curves.plot(range(1, len(f_scores) + 1), f_scores, marker=".", label=name)
        first, last = (milestone(share, epochs) for share in (config.sieve.ramp_start, config.sieve.split_at))
        print(
            f"{name}: F-score {f_scores[first]:.3f} after the warm-up, {f_scores[last]:.3f} at the split, "
            f"{f_scores[-1]:.3f} at the end"
        )
    curves.axvline(last + 1, color="black", linestyle=":", label="split")
    curves.set(title="F-score of the sieve (positive: clean)", xlabel="epoch")
    for axes in (*histograms, curves):
        axes.spines[["top", "right"]].set_visible(False)
    histograms[0].legend(frameon=False)
    curves.legend(frameon=False)
    out.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
