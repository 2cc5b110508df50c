"""One step of an objective on made-up data, for tests in one process and in two."""

import numpy as np
import torch

from cores_star.data.in_memory import from_memory
from cores_star.engine.runtime import Runtime
from cores_star.engine.step import train_step
from cores_star.engine.views import PixelViews
from cores_star.models.building import build_classifier
from cores_star.objectives.consistency import Consistency
from cores_star.objectives.sieving import SIEVES
from cores_star.objectives.supervised import Supervised
from cores_star.settings.presets import fit_to_data
from cores_star.settings.resolve import resolve_run
from cores_star.verdict import Verdict


def prepare(stage, rule, device="cpu", extra=None):
    size = 201 if device == "meta" else 33  # large enough to draw every operation
    settings = {"sieve.rule": rule, "model.width": 4, "sieve.batch_size": size, "consistency.batch_size": size}
    config = resolve_run({"data.name": "arrays"}, settings | (extra or {}), None, None, False)
    config = fit_to_data(config, 100, 4)
    count = 400 if device == "meta" else 100
    images = np.random.default_rng(0).integers(0, 256, (count, 3, 12, 12), dtype=np.uint8)
    data = from_memory(images, np.arange(count) % 4, None, None)
    runtime = Runtime(config)
    network = build_classifier(config, data, "sieve").network.to(device)
    common = (config, PixelViews(data.images, config.augment, torch.device(device)), data.labels, 4, runtime)
    if stage == "consistency":
        objective = Consistency(*common, Verdict(torch.arange(count) % 5 > 1, torch.zeros(count)))
    else:
        objective = (Supervised if stage == "supervised" else SIEVES[rule])(*common)
    return network, objective, objective.batches(objective.epochs - 1, torch.Generator().manual_seed(0))[0], runtime


def gradient(stage, rule, accumulation=1):
    """With BatchNorm frozen."""
    network, objective, batch, runtime = prepare(stage, rule)
    wrapped, optimiser = runtime.accelerator.prepare(network.eval(), torch.optim.SGD(network.parameters(), 0.0))
    train_step(wrapped, optimiser, objective, batch, runtime, accumulation)
    return torch.cat([parameter.grad.flatten() for parameter in network.parameters() if parameter.grad is not None])
