"""Things that a setting chooses by name. Each is imported on first use, so that --help needs no torch."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Entry:
    summary: str
    target: Any = None
    """The thing itself, or its place as "module:name"."""
    reads: tuple[str, ...] | None = ()
    """Its settings, or their beginnings, of those that not every entry of its table reads. None: it may read any."""

    def load(self) -> Any:
        return resolve_name(self.target) if isinstance(self.target, str) else self.target

    def declares(self, flag: str) -> bool:
        return any(flag == name or flag.startswith(f"{name}.") for name in self.reads or ())

    def may_read(self, flag: str) -> bool:
        return self.reads is None or self.declares(flag)


CUSTOM_MODEL = "custom"
_PRETRAINED = ("model.input_size", "model.features")
_FROM_SCRATCH = ("consistency.aligned", "consistency.label_weight", "consistency.tolerance", "consistency.warm_start")

# Each target takes the images' channels and side, the number of classes, and --model.width.
NETWORKS = {
    "fastnet": Entry("fastnet", "cores_star.models.fastnet:FastNet", (*_FROM_SCRATCH, "model.width")),
    "fastresnet": Entry("fastresnet", "cores_star.models.fastnet:FastResNet", (*_FROM_SCRATCH, "model.width")),
    "resnet18": Entry("resnet18", "cores_star.models.resnet:resnet18", _FROM_SCRATCH),
    "resnet34": Entry("resnet34", "cores_star.models.resnet:resnet34", _FROM_SCRATCH),
}
MODEL_KINDS = NETWORKS | {
    CUSTOM_MODEL: Entry("your own network", reads=_FROM_SCRATCH),
    "backbone": Entry("a backbone that is trained whole", reads=(*_FROM_SCRATCH, "model.input_size")),
    "frozen": Entry("a frozen backbone", reads=_PRETRAINED),
    "fine-tuned": Entry("a backbone that stage two fine-tunes", reads=(*_PRETRAINED, "model.thawed_blocks")),
}

_READING_TABLES = (
    "images",
    "test_images",
    "path_column",
    "label_column",
    "part_column",
    "group_column",
    "annotator_column",
    "sheet",
    "encoding",
)
_READING_FILES = (
    "image_size",
    "fit",
    "pixel_range",
    "pages",
    "alpha",
    "joined_tags",
    "include",
    "exclude",
    "class_names",
    "class_level",
    "unlabelled_folder",
    "unknown",
)
SOURCE_KINDS = {
    "files": Entry("image files", reads=tuple(f"data.{name}" for name in (*_READING_TABLES, *_READING_FILES))),
    "arrays": Entry("images that are decoded already"),
}
