"""A folder of class folders."""

from pathlib import Path

from cores_star.data.listing import Listing, list_images, tidy_label
from cores_star.settings.config import DataConfig


def list_class_folders(folder: Path, settings: DataConfig) -> Listing | None:
    """An image's class is its top folder. Images beside the class folders are unlabelled."""
    if not folder.is_dir():
        return None
    ids = list_images(folder)
    return Listing(folder, ids, [tidy_label(image.partition("/")[0]) if "/" in image else "" for image in ids])
