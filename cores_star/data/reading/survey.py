"""How to read a set's files, from a sample of them. What the sample leaves in doubt is asked, not guessed."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError
from cores_star.common.threads import in_parallel
from cores_star.data.reading.decoding import opened
from cores_star.data.reading.depth import PixelRange, extremes, fitting_range, parse_range
from cores_star.data.reading.picture import Reading, pages_of
from cores_star.settings.config import DataConfig

_MOST_PARTLY_TRANSPARENT = 0.9  # of the pixels; real transparency is all or nothing, but at edges and in shadows


class _Look(NamedTuple):
    path: Path
    extremes: tuple[float, float] | None = None
    partly_transparent: float = 0.0
    pages: int = 1
    is_animated: bool = False


def _look_at(path: Path) -> _Look:
    try:
        with opened(path) as file:
            pages, found = len(pages_of(file)), extremes(file)
            counts = file.getchannel("A").histogram() if "A" in file.getbands() else [1]
            is_animated = file.format not in ("TIFF", "MPO") and getattr(file, "is_animated", False)
            return _Look(path, found, sum(counts[1:255]) / sum(counts), pages, is_animated)
    except (MemoryError, CoresStarError):
        raise
    except Exception:  # decoding reports what cannot be read
        return _Look(path)


def range_of_files(sample: Sequence[Path], threads: int | None) -> PixelRange:
    """None if no image has more than 8 bits."""
    return fitting_range(look.extremes for look in in_parallel(_look_at, sample, threads))


def choose_reading(sample: Sequence[Path], settings: DataConfig, threads: int | None) -> Reading:
    looks = list(in_parallel(_look_at, sample, threads))
    if settings.pages is None and (paged := next((look for look in looks if look.pages > 1), None)):
        raise CoresStarError(
            f"{paged.path} has {paged.pages} pages. To read up to three as the channels of one image, add "
            "--data.pages channels. To read the first alone, add --data.pages first."
        )
    shares = [look.partly_transparent for look in looks] or [0]
    if settings.alpha is None and fmean(share > _MOST_PARTLY_TRANSPARENT for share in shares) > 0.5:
        raise CoresStarError(
            f"The fourth channel of these images, such as {max(looks, key=lambda look: look.partly_transparent).path}, "
            "looks like a measurement, such as infrared, and a network takes three. To leave it out, add --data.alpha "
            "ignored. If it is transparency, add --data.alpha transparency."
        )
    if animated := next((look for look in looks if look.is_animated), None):
        say(f"Of animations, such as {animated.path}, the first frame is read.")
    found = fitting_range(look.extremes for look in looks)
    if found and not settings.pixel_range:
        say(
            f"Images of over 8 bits are read from {found[0]:g} (black) to {found[1]:g} (white); see --data.pixel_range."
        )
    pixel_range = parse_range(settings.pixel_range) if settings.pixel_range else found
    return Reading(pixel_range, settings.pages, settings.alpha or "transparency")
