"""The one rule by which written paths find their images: the longest matching ending."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote

from cores_star.data.reading.formats import has_image_suffix

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio puts it before an uploaded file's name


def _steps(path: str) -> list[str]:
    """From the file's name outwards."""
    plain = unicodedata.normalize("NFC", path).casefold()
    return [step.strip() for step in reversed(re.split(r"[/\\]|\?d=", plain)) if step not in ("", ".")] or [""]


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0] if has_image_suffix(name) else name


def joined_by_ending(written: Iterable[str], images: Iterable[str], *, whole: bool = False) -> dict[str, list[str]]:
    """For each written path that has any, the images that match it best. Several mean that it is ambiguous.

    With `whole`, only spelling may differ: case, accents, slashes, padding and the suffix.
    """
    by_stem, folders = defaultdict(list), set[str]()
    for image in images:
        steps = _steps(image)
        by_stem[_stem(steps[0])].append((image, steps))
        folders.update(steps[1:])

    def rank(wanted: list[str], found: list[str]) -> tuple[int, bool] | None:
        length = 1
        while length < min(len(wanted), len(found)) and wanted[length] == found[length]:
            length += 1
        # cat/1.jpg is not dog/1.jpg where there is a folder cat.
        elsewhere = length < min(len(wanted), len(found)) and wanted[length] in folders
        if elsewhere or (whole and not length == len(wanted) == len(found)):
            return None
        return length, wanted[0] == found[0]

    ranks: dict[str, dict[str, tuple[int, bool]]] = {}
    for path in written:
        steps, decoded = _steps(path), _steps(unquote(path))
        for wanted in (steps, decoded, [_UPLOAD_PREFIX.sub("", decoded[0]), *decoded[1:]]):
            found = {image: place for image, own in by_stem.get(_stem(wanted[0]), ()) if (place := rank(wanted, own))}
            if found:
                best = max(found.values())
                ranks[path] = {image: place for image, place in found.items() if place == best}
                break
    return _without_outbid(ranks)


def _without_outbid(ranks: dict[str, dict[str, tuple[int, bool]]]) -> dict[str, list[str]]:
    """An image that one path matches better than another is not the other's."""
    best: dict[str, tuple[int, bool]] = {}
    for image, place in (item for found in ranks.values() for item in found.items()):
        best[image] = max(best.get(image, place), place)
    kept = {path: [image for image, place in found.items() if place == best[image]] for path, found in ranks.items()}
    return {path: images for path, images in kept.items() if images}
