"""`cores-star predict`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from cores_star.common.errors import CoresStarError
from cores_star.common.replacing import replacing
from cores_star.settings.config import Config, DataConfig


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the table and the images are read, as in a run."""

    images: str | None = None
    """The folder that a table's paths or ids refer to."""
    sheet: str | None = None
    """The workbook's sheet."""
    encoding: str | None = None
    """The table's text encoding, such as cp1251. None: detected."""
    pixel_range: str | None = None
    """LOW:HIGH, black and white in images of over 8 bits. None: the model's."""
    pages: Literal["first", "channels"] | None = None
    """What to read of a TIFF file with several pages. None: what the model was trained on."""


@dataclass(frozen=True)
class Predict:
    """Label images with a trained model."""

    run: Positional[Path]
    """A run's folder, or its model.safetensors."""
    images: Positional[Path]
    """An image, a folder of images, or a table of paths."""
    out: Path = Path("predictions.csv")
    """The CSV file to write."""
    path_column: str | None = None
    """The table's column of paths. None: recognised by its name."""
    skip_unreadable: bool = False
    """Leave out missing and unreadable images instead of stopping."""
    overwrite: bool = False
    """Replace --out even if it is not a file of predictions."""

    top_k: int = 1
    """How many of the likeliest classes to give."""
    probabilities: bool = False
    """Add a column for every class."""
    threads: int | None = None
    """CPU threads. None: all cores."""
    data: Reading = field(default_factory=Reading)

    def execute(self) -> None:
        if self.top_k < 1:
            raise CoresStarError(f"--top_k must be 1 or more, not {self.top_k}.")
        threads = Config(threads=self.threads).threads
        if self.out.is_dir():
            raise CoresStarError(f"{self.out} is a folder. --out takes the name of a CSV file.")
        if self.out.is_file() and self.out.stat().st_size and not self.overwrite:
            with self.out.open("rb") as file:
                if b"id,predicted_label," not in file.read(32):
                    raise CoresStarError(
                        f"{self.out} exists and holds no predictions. Choose another --out, or add --overwrite."
                    )
        from cores_star.serving.predict import predict_files

        settings = DataConfig(skip_unreadable=self.skip_unreadable, path_column=self.path_column, **vars(self.data))
        with replacing(*[self.out] * (not self.overwrite)):
            predict_files(self.run, self.images, self.out, settings, self.top_k, self.probabilities, threads)
