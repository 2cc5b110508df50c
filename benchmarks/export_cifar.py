"""Write CIFAR-10 images with noisy labels as a user would have them: class folders, and a table beside them."""

from pathlib import Path

import numpy as np
import tyro
from PIL import Image

from cores_star.data.loading import load_data
from cores_star.run.resolve import resolve_run
from cores_star.store.cells import write_csv


def _write(folder: Path, images: np.ndarray, names: list[str]) -> list[str]:
    paths = [f"{folder.name}/{name}/{number:05}.png" for number, name in enumerate(names)]
    for path, image in zip(paths, images, strict=True):
        (folder.parent / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(folder.parent / path)
    return paths


def main(labels: str, out: Path, root: str | None = None, count: int = 5000, test_count: int = 1000) -> None:
    """`labels` is FILE:KEY, such as CIFAR-10_human.pt:worse_label. The table's `truth` column is for scoring."""
    flags = {"preset": "fast", "data.labels": labels, "data.root": root, "data.limit": count}
    data = load_data(resolve_run({"data.name": "cifar10"}, flags, None, None, False))
    assert data.true_labels is not None and data.held_out is not None
    names = np.array(data.class_names)
    paths = _write(out / "photos", data.images[:], names[data.labels].tolist())
    write_csv(
        out / "labels.csv",
        ("path", "label", "truth"),
        zip(paths, names[data.labels], names[data.true_labels], strict=True),
    )
    test = np.random.default_rng(0).permutation(len(data.held_out.labels))[:test_count]
    _write(out / "new_photos", data.held_out.images[test], names[data.held_out.labels[test]].tolist())


if __name__ == "__main__":
    tyro.cli(main)
