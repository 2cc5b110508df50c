"""A holdout without leaks: near copies are held out together, or not at all."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from cores_star.auditing.copies import find_copies
from cores_star.auditing.neighbours import nearest
from cores_star.common.console import say, warn
from cores_star.common.errors import CoresStarError, listed
from cores_star.data.dataset import TrainingData
from cores_star.data.holdout import validation_rows
from cores_star.engine.features import FeatureCache
from cores_star.engine.runtime import Runtime
from cores_star.labels.groups import merged
from cores_star.methods.stage_transfer import earlier_splits
from cores_star.models.building import build_classifier
from cores_star.noise_model.members import folds_of
from cores_star.run.resolve import make_plan
from cores_star.settings.config import Config
from cores_star.store.split import is_authors_split, load_split
from cores_star.store.stacks import Stack, chunks, stacked

_THUMBNAIL_SIDE = 12


def copies_together(
    config: Config, out: Path | None, runtime: Runtime, data: TrainingData, drawn: np.ndarray
) -> np.ndarray:
    """`drawn` heeds the user's groups alone."""
    if not config.data.copies_together:
        return drawn
    if (earlier := _held_before(config, out, data)) is not None:
        return earlier
    output = [_backbone_output(config, data, drawn, runtime)] if config.model.frozen else []
    groups = runtime.on_main(lambda: _groups([_thumbnails(data), *output], data))
    if not np.isin(groups[drawn], groups[~drawn & data.labelled]).any():
        return drawn
    rows = np.arange(len(data))
    held = np.isin(rows, validation_rows(rows, data.labels, groups, config.data.holdout, config.data_seed))
    if not held.any():
        raise CoresStarError(
            "Nothing can be held out: each group of near copies holds all of a class. Add other images, name a test "
            "set with --data.test, or accept a flattering score with --data.no_copies_together."
        )
    say(f"The images fall into {len(np.unique(groups)):,} groups of very similar ones. None is split.")
    if lost := np.setdiff1d(data.labels[drawn], data.labels[held]).tolist():
        warn(
            f"No image of {listed([repr(data.class_names[label]) for label in lost])} is held out, since their groups "
            "are too few or too large. To score them, add images from other groups, or raise --data.holdout."
        )
    return held


def _held_before(config: Config, out: Path | None, data: TrainingData) -> np.ndarray | None:
    """By the split that the run goes on from. Another machine might find other copies."""
    if (path := next(filter(Path.exists, earlier_splits(config, out)), None)) is None or is_authors_split(path):
        return None
    trained_ids = load_split(path).ids
    trained = np.isin(data.ids, trained_ids)
    return ~trained if trained.sum() == len(trained_ids) and data.labelled[~trained].all() else None


def _thumbnails(data: TrainingData) -> Stack:
    parts = (torch.tensor(data.images[rows]).float() for rows in chunks(data.images))
    small = (F.adaptive_avg_pool2d(part, _THUMBNAIL_SIDE).flatten(1) for part in parts)
    return stacked((F.layer_norm(part, part.shape[1:]).numpy() for part in small), len(data), "features")


def _backbone_output(config: Config, data: TrainingData, drawn: np.ndarray, runtime: Runtime) -> Stack:
    """The run then finds it in the cache."""
    plan = make_plan(config, int((data.labelled & ~drawn).sum()), data.classes)
    classifier = build_classifier(plan, data, "sieve").to(runtime.device)
    pooled = FeatureCache(classifier, runtime).views(data.images, plan.model.embedding)
    return pooled.mapped(lambda features: features[..., : classifier.spec.output_features]).features


def _groups(descriptions: list[Stack], data: TrainingData) -> np.ndarray:
    """The audit finds one picture in several files, and the sieve several pictures of one thing."""
    rows, same = np.arange(len(data)), find_copies(data.images, *nearest(descriptions[-1]))
    alike = [folds_of(features, data.labels, data.classes, None, True)[1] for features in descriptions]
    return merged(np.where(same < 0, len(data) + rows, same), *alike, rows if data.groups is None else data.groups)
