"""`cores-star export`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tyro.conf import Positional

from cores_star.common.errors import CoresStarError
from cores_star.common.replacing import replacing


@dataclass(frozen=True)
class Export:
    """Write a trained model as ONNX, checked against PyTorch, with a model card beside it."""

    run: Positional[Path]
    """A run's folder, or its model.safetensors."""
    out: Path = Path("model.onnx")
    """The file to write. The card is this name with .card.md."""

    def execute(self) -> None:
        if self.out.suffix.lower() != ".onnx" or self.out.is_dir():
            raise CoresStarError(f"--out takes the name of a file that ends in .onnx, not {self.out}.")
        if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
            raise CoresStarError('Exporting needs an extra. Run: pip install "cores-star[onnx]"')
        from cores_star.serving.export import export

        with replacing(self.out, self.out.with_suffix(".card.md")):
            export(self.run, self.out)
