"""The layouts of own images, and the listing of whichever a path has."""

from pathlib import Path

from cores_star.common.errors import CoresStarError
from cores_star.data.listing import Listing
from cores_star.data.reading.archives import unpacked
from cores_star.data.selection import select
from cores_star.data.sources.arrow import list_parquet, list_saved_dataset
from cores_star.data.sources.benchmarks import list_clothing1m, list_webvision
from cores_star.data.sources.folders import list_folder
from cores_star.data.sources.table import list_table
from cores_star.data.sources.webdataset import list_webdataset
from cores_star.settings.config import DataConfig

# Each lists a path's images and labels, or gives None if the path is of another layout. The first that knows it wins.
SOURCES = {
    "Clothing1M": list_clothing1m,
    "WebVision": list_webvision,
    "Hugging Face dataset": list_saved_dataset,
    "Parquet": list_parquet,
    "WebDataset": list_webdataset,
    "folder": list_folder,
    "table": list_table,
}


def list_source(path: Path, flag: str, settings: DataConfig) -> tuple[str, Listing]:
    """The layout's name, and its listing."""
    if path.is_file() and path.suffix.lower() == ".zip":
        path = unpacked(path)
    for name, source in SOURCES.items():
        if listing := source(path, settings):
            if not listing.ids:
                raise CoresStarError(f"{path} holds no training images. Check {flag}.")
            return name, select(listing, settings)
    problem = "is of another kind" if path.exists() else "does not exist"
    raise CoresStarError(
        f"{flag} takes a folder, a CSV, TSV, JSON, text or xlsx table, or a Parquet, tar or zip file, "
        f"but {path} {problem}."
    )
