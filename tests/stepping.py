"""One step of an objective on made-up data, for tests in one process and in two."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch

from cores_star.data.sources.in_memory import from_memory
from cores_star.engine.inputs import Inputs
from cores_star.engine.loop import Trainer
from cores_star.engine.runtime import open_runtime
from cores_star.engine.step import Step
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.rescoring import Rescored
from cores_star.methods.base import Session
from cores_star.methods.baselines import Supervised
from cores_star.methods.cores.stage_two import Consistency
from cores_star.methods.from_scratch import sieve_of
from cores_star.methods.registry import RULES
from cores_star.models.building import build_classifier
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.additions import ALL_OFF
from cores_star.store.run_folder import RunFolder

METHODS = {"paper": ALL_OFF, "ours": {}}


@contextmanager
def prepare(stage, method, device="cpu", extra=None, classes=4):
    size = 201 if device == "meta" else 33  # large enough to draw every operation
    settings = {"model.width": 4, "sieve.batch_size": size, "consistency.batch_size": size, "mixed_precision": "no"}
    settings |= METHODS[method] | (extra or {})
    plan = make_plan(resolve_run({"data.name": "arrays"}, settings, None, None, False), 100, classes)
    count = 400 if device == "meta" else 100
    images = np.random.default_rng(0).integers(0, 256, (count, 3, 12, 12), dtype=np.uint8)
    data = from_memory(images, np.arange(count) % classes, None, None)
    with open_runtime(plan) as runtime:
        classifier = build_classifier(plan, data, "sieve").to(device)
        placed = SimpleNamespace(device=torch.device(device))
        inputs = Inputs(classifier=classifier, images=data.images, plan=plan, runtime=placed, fresh_weights=dict)
        network = classifier.network
        session = Session(
            rule=RULES[plan.sieve.rule].load(),
            data=data,
            inputs=inputs,
            trainer=Trainer(plan, runtime),
            folder=RunFolder(Path()),
        )
        if stage == "consistency":
            scores = np.where(np.arange(count) % 5 > 1, 0, np.linspace(0.6, 1, count)).astype(np.float32)
            others = {"alternatives": (data.labels[:, None] + 1) % classes, "probabilities": 0.9 * scores[:, None]}
            split = LabelPosterior.from_scores(data.labels, scores, 0.5, **others)
            objective = Consistency(session, Rescored(session, split), None)
        else:
            objective = (Supervised if stage == "supervised" else sieve_of)(session)
        epoch = objective.begin_epoch(objective.epochs - 1, torch.Generator().manual_seed(0))
        yield SimpleNamespace(
            network=network,
            objective=objective,
            epoch=epoch,
            plan=plan,
            runtime=runtime,
        )


def step_of(prepared, network=None, **changes):
    network = prepared.network if network is None else network
    groups = prepared.objective.session.inputs.parameter_groups(network)
    return Step(network, groups, prepared.objective, replace(prepared.plan, **changes), prepared.runtime)


def first_step(prepared, network=None, epoch=None, **changes):
    """Returns the logged terms."""
    return next(step_of(prepared, network, **changes).through(epoch or prepared.epoch))()


OBJECTIVES = [(stage, method) for stage in ("sieve", "consistency") for method in METHODS]


def gradient(stage, method, accumulation=1):
    """With BatchNorm frozen."""
    with prepare(stage, method) as step:
        parameters = list(step.network.parameters())
        first_step(step, step.network.eval(), accumulation=accumulation)
    return torch.cat([parameter.grad.flatten() for parameter in parameters if parameter.grad is not None])
