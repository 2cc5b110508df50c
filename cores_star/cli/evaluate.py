"""`cores-star evaluate`."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from cores_star.common.replacing import replacing
from cores_star.settings.config import DataConfig

_FILES = ("evaluation.json", "per_class.csv", "confusion.csv", "confusion.png", "evaluation_issues.csv")


@dataclass(frozen=True)
class Evaluate:
    """Score a trained model on labelled images: figures per class, a confusion matrix, and which labels look wrong."""

    run: Positional[Path]
    """A run's folder, or its model.safetensors."""
    images: Positional[Path]
    """In any layout that --data.root takes. Of train and test parts, the held-out one is scored."""
    out: Path = Path("evaluation")
    """The folder for evaluation.json, per_class.csv, confusion.csv, confusion.png and evaluation_issues.csv."""
    threads: int | None = None
    """CPU threads. None: all cores."""
    data: DataConfig = field(default_factory=DataConfig)

    def execute(self) -> None:
        from cores_star.serving.evaluate import evaluate

        with replacing(*(self.out / name for name in _FILES)):
            evaluate(self.run, self.images, self.out, self.data, self.threads)
