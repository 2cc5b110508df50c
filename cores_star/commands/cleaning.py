"""A run's training set without its faults, as a table or as class folders of links."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cores_star.common.console import progress, say
from cores_star.common.errors import CoresStarError, reading
from cores_star.data.decisions import reviewed
from cores_star.data.listing import locate
from cores_star.data.reading.containers import exists, holder, open_image_file
from cores_star.data.sources.table import read_table
from cores_star.settings.config import DataConfig
from cores_star.store.cells import read_csv, write_csv
from cores_star.store.run_folder import RunFolder

_UNFIT_FOR_A_FOLDER = re.compile(r'^\.|[\x00-\x1f<>:"/\\|?*]|\.$')
_REMEDY = "Pass the folder of a finished run on your own images."


def clean(run: Path, out: Path, review: Path | None, flagged: str, faults: Sequence[str]) -> None:
    if out.exists():
        raise CoresStarError(f"{out} exists already. Choose another --out.")
    folder = RunFolder(run)
    with reading(folder.image_issues, "table of image issues", _REMEDY):
        faulty = {row["id"]: fault for row in read_csv(folder.image_issues) for fault in faults if row[fault] == "true"}
    with reading(folder.label_issues, "table of label issues", _REMEDY):
        if not next(read_csv(folder.label_issues))["folder"]:
            raise CoresStarError(f"The images of {run} are no files. {_REMEDY}")
        suggested = {
            row["id"]: row["suggested_label"] for row in read_csv(folder.label_issues) if row["flagged"] == "true"
        }
    listing = read_table(folder.label_issues, DataConfig())
    if review:
        listing = reviewed(listing, read_table(review, DataConfig()), review)
    kept, fates = [], Counter[str]()
    for image, label in zip(listing.ids, listing.labels, strict=True):
        decision = listing.decisions.get(image)
        if decision:
            reason = "dropped in the review" if decision.kind == "dropped" else None
        else:
            reason = faulty.get(image) or ("flagged" if image in suggested and flagged == "drop" else None)
            label = suggested.get(image, label) if flagged == "relabel" else label
        if reason:
            fates[reason] += 1
        else:
            kept.append((locate(listing.folder, image).absolute(), label, "confirmed" if decision else ""))
    if out.suffix.lower() == ".csv":
        write_csv(out, ("path", "label", "review"), kept)
    else:
        _link(out, [(path, label) for path, label, _ in kept])
    left_out = ", ".join(f"{count:,} {reason}" for reason, count in fates.most_common()) or "none"
    say(f"Wrote {len(kept):,} training images to {out}. Left out: {left_out}.")


def _link(out: Path, images: list[tuple[Path, str]]) -> None:
    # Beside a class folder is as bad as inside one.
    folders = {path.parent.parent if path.parent.name == label else path.parent for path, label in images}
    if any(out.resolve().is_relative_to(folder.resolve()) for folder in folders):
        raise CoresStarError(f"{out} would lie among the originals, and pass for a class. Choose another --out.")
    if missing := next((path for path, _ in images if not exists(path)), None):
        raise CoresStarError(f"{missing} is gone. Put the images back, or write a table with --out NAME.csv.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".") as scratch:
        home, taken = Path(scratch) / "set", set[str]()
        home.mkdir()
        for number, (path, label) in enumerate(progress(images, "Linking", len(images), "image")):
            link = home / _UNFIT_FOR_A_FOLDER.sub(lambda found: f"%{ord(found[0]):02X}", label) / path.name
            if str(link).casefold() in taken:
                link = link.with_name(f"{number}-{path.name}")
            taken.add(str(link).casefold())
            link.parent.mkdir(exist_ok=True)
            _place(link, path)
        home.rename(out)


def _place(link: Path, image: Path) -> None:
    if holder(image) != image:  # nothing can link into a shard
        with open_image_file(image) as source, link.open("xb") as copy:
            shutil.copyfileobj(source, copy)
        return
    try:
        link.symlink_to(image)
    except OSError:  # Windows asks for a privilege
        link.hardlink_to(image)
