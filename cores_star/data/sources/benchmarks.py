"""Clothing1M and WebVision, in the layouts in which they are published."""

from dataclasses import replace
from pathlib import Path

from cores_star.data.listing import Listing
from cores_star.data.parts import with_parts
from cores_star.data.selection import with_class_names
from cores_star.data.sources.table import read_table
from cores_star.settings.config import DataConfig


def list_clothing1m(root: Path, settings: DataConfig) -> Listing | None:
    """Trains on the noisy labels alone, and tests on the clean test images."""
    lists = next((home for home in (root, root / "annotations") if (home / "noisy_label_kv.txt").is_file()), None)
    if lists is None:
        return None
    parts = {}
    for name, labels, keys in (("train", "noisy", "noisy_train"), ("test", "clean", "clean_test")):
        listing = read_table(lists / f"{labels}_label_kv.txt", replace(settings, images=settings.images or str(root)))
        wanted = set((lists / f"{keys}_key_list.txt").read_text("utf-8").split())
        parts[name] = listing.where([image in wanted for image in listing.ids])
    return with_class_names(with_parts(parts), lists / "category_names_eng.txt")


def list_webvision(root: Path, settings: DataConfig) -> Listing | None:
    """Trains on the Google and the Flickr images, whichever are unpacked, and holds out the validation images."""
    lists = [root / f"info/train_filelist_{source}.txt" for source in ("flickr", "google") if (root / source).is_dir()]
    if not (lists := [path for path in lists if path.is_file()]):
        return None
    found = [read_table(path, replace(settings, images=str(root))) for path in lists]
    parts = {
        "train": Listing(root, [i for part in found for i in part.ids], [y for part in found for y in part.labels])
    }
    for folder in sorted(root.glob("val_images*/"))[:1]:
        parts["val"] = read_table(root / "info/val_filelist.txt", replace(settings, images=str(folder)))
    return with_class_names(with_parts(parts), root / "info/synsets.txt")
