"""What a run would read from a path, without decoding more than a sample."""

import re
import time
from collections import Counter, defaultdict
from difflib import get_close_matches
from pathlib import Path

from cores_star.common.console import duration, say, warn
from cores_star.common.errors import listed
from cores_star.common.threads import default_threads, in_parallel
from cores_star.data.decisions import without_dropped
from cores_star.data.listing import locate
from cores_star.data.own_images import cautions
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import decode
from cores_star.data.sources.registry import list_source
from cores_star.settings.config import DataConfig
from cores_star.settings.presets import PHOTO_SIDE

_SAMPLE = 48
_SECONDS_TO_EMBED = 0.07  # the default backbone on one core: see docs/speed.md


def inspect(path: Path, settings: DataConfig) -> None:
    layout, listing = list_source(path, "inspect", settings)
    listing = without_dropped(listing)
    counts = Counter(listing.labels)
    unlabelled = counts.pop("", 0)
    missing = [image for image in listing.ids if not exists(locate(listing.folder, image))]
    lines = [f"Layout: {layout}", *listing.notes]
    lines += [
        f"{len(listing.ids):,} images in {len(counts):,} classes; {unlabelled:,} unlabelled, {len(missing):,} missing"
    ]
    lines += [f"  {count:>9,}  {name}" for name, count in counts.most_common()]
    if missing:
        lines.append(
            f"Missing: {listed(missing)}. Name their folder with --data.images, or add --data.skip_unreadable."
        )
    if alike := _spellings(sorted(counts)):
        lines.append(f"These may be spellings of one class: {listed(alike, 20, '; ')}")
    sample, started = (
        [locate(listing.folder, image) for image in listing.ids[:: 1 + len(listing.ids) // _SAMPLE]],
        time.perf_counter(),
    )
    unreadable = sum(
        isinstance(found, str) for found in in_parallel(lambda file: decode(file, PHOTO_SIDE, PHOTO_SIDE), sample, None)
    )
    each = (time.perf_counter() - started) / len(sample)
    images = len(listing.ids) + len(listing.held_out.ids if listing.held_out else ())
    lines += [
        f"Of a sample of {len(sample)}, {unreadable} cannot be read.",
        f"A first run with the default backbone needs {images * 3 * PHOTO_SIDE**2 / 1e9:.2f} GB of cache.",
        f"Decoding takes about {duration(each * images)}, going by that sample.",
        f"Embedding takes about {duration(_SECONDS_TO_EMBED * images / default_threads())}, if a core needs the usual "
        f"{_SECONDS_TO_EMBED} s an image. That was not measured here.",
    ]
    say("\n".join(lines))
    for caution in cautions(listing):
        warn(caution)


def _spellings(names: list[str]) -> list[str]:
    """Names that differ by case, punctuation, a plural or a slip of the finger, but not by a number."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"[\W_]|s$", "", name.casefold())].append(name)
    for key in list(groups):
        others = [other for other in groups if other != key and re.findall(r"\d+", other) == re.findall(r"\d+", key)]
        # A long name may differ from its sibling by a whole word, and a short one by its first letter.
        others = [other for other in others if abs(len(other) - len(key)) < 2 and other[:1] == key[:1]]
        for close in get_close_matches(key, others, 1, 0.88):
            groups[close] += groups.pop(key)
    return [" / ".join(group) for group in groups.values() if len(group) > 1]
