"""Backbones and resolutions: accuracy on 1,500 clothing photos against the time to embed one."""

import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
import tyro
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from benchmarks.embedded import Backbone
from benchmarks.photo_sets import write_tables
from benchmarks.timing import interleaved_medians, start_runtime
from cores_star.data.loading import load_data
from cores_star.engine.embedding import embedder
from cores_star.run.resolve import resolve_run

_CHOICES = (*(f"facebook/dinov2-small:{side}" for side in (98, 154, 224)), "facebook/dinov2-base:224")


@torch.no_grad()
def main(photos: Path, choices: tuple[str, ...] = _CHOICES, threads: int | None = None) -> None:
    """`photos` holds the clone named clothing. A choice is a model and a side in pixels."""
    runtime = start_runtime(threads)
    print("| Backbone | Accuracy (%) | Arithmetic | ms an image | In fp32 | Cosine to fp32 |\n" + "|---" * 6 + "|")
    for choice in choices:
        model, _, side = choice.rpartition(":")
        settings = {"model.name": model, "model.input_size": int(side)}
        with tempfile.TemporaryDirectory() as tables:
            write_tables("clothing", photos, Path(tables))
            table = Path(tables) / "train.csv"
            table.write_text("".join(table.read_text().splitlines(keepends=True)[:1501]))
            data = load_data(
                resolve_run({"data.root": str(table)}, settings | {"preset": "pretrained"}, None, None, False)
            )
        backbone = Backbone(data, settings | {"model.features": "output"})
        plan, cache, features = backbone.plan, backbone.cache, torch.tensor(backbone.features(data.images))
        scores = cross_val_score(LogisticRegression(alpha=50), F.layer_norm(features, features.shape[1:]), data.labels)
        batch = torch.tensor(data.images[:8], device=runtime.device) / 255
        fast = embedder(cache.encoder, plan.model.embedding, runtime.device, cache.home)
        seconds = interleaved_medians({"fast": partial(fast, batch), "plain": partial(cache.encoder, batch)}, 3)
        times = " | ".join(f"{1000 * value / len(batch):.0f}" for value in seconds.values())
        cosine = torch.cosine_similarity(fast(batch), cache.encoder(batch)).mean()
        print(f"| {choice} | {100 * scores.mean():.1f} | {plan.model.embedding} | {times} | {cosine:.3f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
