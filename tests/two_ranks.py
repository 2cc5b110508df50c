"""Runs under torchrun. Starting two processes is slow, so one start serves many of test_two_ranks.py's checks."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, TINY, run_recipe
from stepping import OBJECTIVES, gradient, prepare, step_of

from cores_star.cli import exits, recipe
from cores_star.common import files
from cores_star.engine import features, loop, step
from cores_star.methods import fine_tuning
from cores_star.methods.baselines import Supervised
from cores_star.run import pipeline
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.store.tensor_files import digest

RANK = int(os.environ["RANK"])
recipe.leave_process_group = lambda: None
exits.time.sleep = lambda seconds: None
notes = {"written": []}


def exit_code(*flags):
    with pytest.raises(SystemExit) as stop:
        run_recipe("digits", *flags)
    return stop.value.code


for objective in OBJECTIVES:
    torch.save(gradient(*objective, accumulation=2), f"gradient-{objective}-{RANK}.pt")

for stage in ("sieve", "consistency"):
    with prepare(stage, "ours") as prepared:
        steps = list(step_of(prepared, accumulation=2).through(prepared.epoch))
        with torch.profiler.profile() as profiler:
            for take_step in steps:
                take_step()
    notes[f"collectives in {stage}"] = sum(event.name.startswith("c10d::") for event in profiler.events()) / len(steps)

notes["batch sizes"] = [
    (plan.sieve.batch_size, plan.consistency.batch_size, plan.sieve.optimiser.learning_rate)
    for flags in ({}, {"sieve.batch_size": 256})
    for plan in [make_plan(resolve_run({"data.name": "arrays"}, flags, None, None, False), 50_000, 10)]
]

with pytest.MonkeyPatch.context() as patch:
    replace, gather = Path.replace, pipeline.gather_findings
    patch.setattr(files.Path, "replace", lambda self, to: notes["written"].append(to.name) or replace(self, to))
    patch.setattr(
        pipeline, "gather_findings", lambda *found: gather(notes.setdefault("posterior", found[0]), *found[1:])
    )
    run_recipe("digits", *TINY, "--data.limit", 101, "--out", "whole")
    notes["posterior"] = notes["posterior"].scores.tolist()

with pytest.MonkeyPatch.context() as patch:

    def note_weights(posterior, session, scorer):
        notes["averaged"] = digest(session.network.state_dict())
        return gather(posterior, session, scorer)

    patch.setattr(pipeline, "gather_findings", note_weights)
    run_recipe("digits", *TINY, "--preset", "long", "--consistency.optimiser.average", 0.3, "--out", "averaged")

for name in ("resumed", "for-one-process"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            loop, "say", lambda line: line.startswith("consistency 1/") and signal.raise_signal(signal.SIGTERM)
        )
        notes["stopped"] = exit_code(*TINY, "--data.limit", 101, "--out", name)
run_recipe("digits", "--resume", "--out", "resumed")

with pytest.MonkeyPatch.context() as patch:
    train_step, steps = step.Step._whole, count()

    def signalled_on_one_rank(*arguments):
        if RANK == 1 and next(steps) == 1:
            signal.raise_signal(signal.SIGTERM)
        return train_step(*arguments)

    patch.setattr(step.Step, "_whole", signalled_on_one_rank)
    notes["within"] = exit_code(*TINY, "--sieve.rule", "paper", "--out", "within")
notes["saved within"] = [path.name for path in Path("within/checkpoints").iterdir()]
run_recipe("digits", "--resume", "--out", "within")
run_recipe("digits", *TINY, "--sieve.rule", "paper", "--out", "paper")

for split in sorted(Path().glob("odd-*.npz")):
    run_recipe("digits", "--split", split, "--consistency.reviews", 0, "--consistency.epochs", 1, "--out", split.stem)

with pytest.MonkeyPatch.context() as patch:
    loss = Supervised.loss

    def poisoned(self, network, batch, epoch):
        result = loss(self, network, batch, epoch)
        poison = RANK == 1 and epoch.number == 1
        return type(result)(result.value * (float("nan") if poison else 1), {})

    patch.setattr(Supervised, "loss", poisoned)
    notes["nan"] = exit_code(*TINY, "--method", "ce", "--out", "nan")

with pytest.MonkeyPatch.context() as patch:
    embed, notes["embedded"] = features.FeatureCache._embed, []
    patch.setattr(
        features.FeatureCache,
        "_embed",
        lambda self, x, *rest: notes["embedded"].append(len(x)) or embed(self, x, *rest),
    )
    patch.setenv("CORES_STAR_CACHE", f"cache-of-node-{RANK}")
    frozen = ("--preset", "pretrained", "--model.name", sys.argv[1], "--model.input_size", 28)
    run_recipe("images", *BRIEF, *frozen, "--data.root", sys.argv[2], "--out", "frozen")

with pytest.MonkeyPatch.context() as patch:

    def note_review(posterior, session, scorer):
        notes["reviewed"] = posterior.posterior.scores.tolist()
        return gather(posterior, session, scorer)

    patch.setattr(pipeline, "gather_findings", note_review)
    patch.setattr(fine_tuning._Guarded, "wins", True)
    run_recipe("images", *BRIEF, *frozen, "--data.root", sys.argv[2], "--model.fine_tune", True, "--out", "thawed")

Path(f"notes-{RANK}.json").write_text(json.dumps(notes))
torch.distributed.destroy_process_group()
