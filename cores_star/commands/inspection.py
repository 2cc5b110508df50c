"""What a run would read from a path, without decoding more than a sample."""

import re
import time
from collections import Counter, defaultdict
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from cores_star.common.console import duration, say, warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.common.threads import default_threads, in_parallel
from cores_star.data.choosing import choose_images, list_training
from cores_star.data.listing import Listing, locate
from cores_star.data.own_images import describe_left_out, sample_of, tell
from cores_star.data.reading.containers import exists
from cores_star.data.reading.decoding import decode
from cores_star.data.reading.picture import Reading
from cores_star.data.reading.survey import choose_reading
from cores_star.settings.choices import NETWORKS
from cores_star.settings.config import DataConfig
from cores_star.settings.fine_tuning_budget import PHOTO_SIDE, FineTuningBudget

_SAMPLE = 48
_SECONDS_TO_EMBED = 0.07  # the default backbone on one core: see docs/speed.md


def inspect(path: Path, settings: DataConfig, model: str | None = None) -> None:
    settings = replace(settings, root=str(path))
    layout, listing = list_training(settings)
    say(f"Layout: {layout}")
    try:
        choice = choose_images(listing, settings, settings.seed or 0)
        choose_reading(sample_of(listing, choice.training.ids), settings, None)
    except CoresStarError as error:
        tell(listing.notes, listing.warnings)
        _show_classes(listing)
        warn(f"A run would stop: {error}")
        return
    tell(choice.notes, choice.warnings)
    names, (training, held_out) = [*choice.class_names, ""], (choice.training, choice.held_out)
    chosen = replace(listing, ids=training.ids, labels=[names[label] for label in training.labels[training.rows]])
    _show_classes(chosen)
    if held_out:
        say(f"{len(held_out.rows):,} {choice.held_out_name} images are held out, from {held_out.listing.folder}.")
    say(f"Left out: {describe_left_out(choice.left_out)}.")
    _show_costs(chosen, len(chosen.ids) + (len(held_out.rows) if held_out else 0))
    if model:
        _show_model(model)


def _show_model(name: str) -> None:
    from cores_star.models.backbones import load_backbone

    if name not in NETWORKS:
        weights = sum(part.numel() for part in load_backbone(name, PHOTO_SIDE).module.parameters())
        say(f"{name} can be loaded. It has {weights / 1e6:.0f} million weights, and the default backbone 22.")


def _show_classes(listing: Listing) -> None:
    counts = Counter(listing.labels)
    unlabelled = counts.pop("", 0)
    missing = [image for image in listing.ids if not exists(locate(listing.folder, image))]
    lines = [
        f"{len(listing.ids):,} images in {len(counts):,} classes; {unlabelled:,} unlabelled, {len(missing):,} missing"
    ]
    lines += [f"  {count:>9,}  {name}" for name, count in counts.most_common()]
    if missing:
        lines.append(
            f"Missing: {listed(missing)}. Name their folder with --data.images, or add --data.skip_unreadable."
        )
    if listing.groups:
        lines.append(f"{len({listing.groups.get(image, '') for image in listing.ids} - {''}):,} groups")
    if ballots := [listing.ballots[image] for image in listing.ids if image in listing.ballots]:
        lines.append(f"{sum(map(len, ballots)):,} votes by {len(set().union(*ballots)):,} annotators")
    if alike := _spellings(sorted(counts)):
        lines.append(f"These may be spellings of one class: {listed(alike, 20, '; ')}")
    say("\n".join(lines))


def _show_costs(listing: Listing, images: int) -> None:
    sample = [locate(listing.folder, image) for image in listing.ids[:: 1 + len(listing.ids) // _SAMPLE]]
    started = time.perf_counter()
    decoded = list(in_parallel(lambda file: decode(file, (3, PHOTO_SIDE, PHOTO_SIDE), "pad", Reading()), sample, None))
    each = (time.perf_counter() - started) / len(sample)
    unlabelled = listing.labels.count("")
    minutes = FineTuningBudget(len(listing.ids) - unlabelled, unlabelled, PHOTO_SIDE).minutes
    say(
        f"Of a sample of {len(sample)}, {sum(isinstance(found, str) for found in decoded)} cannot be read.\n"
        f"A first run with the default backbone needs {images * 3 * PHOTO_SIDE**2 / 1e9:.2f} GB of cache.\n"
        f"Decoding takes about {duration(each * images)}, going by that sample.\n"
        f"Embedding takes about {duration(_SECONDS_TO_EMBED * images / default_threads())}, if a core needs the usual "
        f"{_SECONDS_TO_EMBED} s an image. That was not measured here.\n"
        f"--model.fine_tune True would add some {minutes} minutes on two cores."
    )


def _spellings(names: list[str]) -> list[str]:
    """Names that differ by case, punctuation, a plural or a slip of the finger, but not by a number."""
    groups = defaultdict(list)
    for name in names:
        groups[re.sub(r"[\W_]|s$", "", name.casefold())].append(name)
    # Two spellings are one edit apart, so they are equal once each has lost a letter at most.
    sharing = defaultdict(set)
    for key in groups:
        for shorter in _one_letter_less(key):
            sharing[shorter].add(key)
    for key in list(groups):
        near = sorted(
            {other for shorter in _one_letter_less(key) for other in sharing[shorter]} & groups.keys() - {key}
        )
        # A short name may differ from its sibling by its first letter.
        for close in get_close_matches(key, [other for other in near if other[:1] == key[:1]], 1, 0.88):
            groups[close] += groups.pop(key)
    return [" / ".join(group) for group in groups.values() if len(group) > 1]


def _one_letter_less(name: str) -> list[str]:
    return [name, *(name[:at] + name[at + 1 :] for at, letter in enumerate(name) if not letter.isdigit())]
