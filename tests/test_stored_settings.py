"""What a run takes over from an earlier one's config or split, and what it chooses afresh."""

import json
from pathlib import Path

import pytest
from helpers import FIXTURES

from cores_star import load_split
from cores_star.run.resolve import make_plan, resolve_run

RECIPE = {"data.name": "digits"}


def plan_of(flags, config=None):
    return make_plan(resolve_run(RECIPE, flags, config, None, False), 301, 10)


def test_a_run_records_what_was_requested(digits_run):
    requested = set(json.loads((digits_run / "config.json").read_text())["requested"])
    assert {"model.width", "consistency.epochs", "augment.flip"} <= requested == load_split(digits_run).requested
    assert not {"consistency.optimiser.kind", "sieve.start", "preset"} & requested


@pytest.mark.parametrize("source", ["split", "config"])
@pytest.mark.parametrize(
    "change", [{"model.name": "resnet18"}, {"preset": "long"}, {"consistency.optimiser.kind": "adamw"}]
)
def test_another_model_gets_what_a_fresh_run_would_choose(digits_run, source, change):
    fresh = plan_of({"preset": "fast", "consistency.epochs": 3, "consistency.batch_size": 40} | change)
    split, config = (str(digits_run), None) if source == "split" else (None, digits_run / "config.json")
    found = plan_of({"split": split} | change, config)
    assert (found.consistency, found.model.name, found.model.width) == (fresh.consistency, fresh.model.name, 8)
    assert (found.data.limit, found.augment.flip) == (301, False)


@pytest.mark.parametrize("version", ["v1", "v2", "v3"])
def test_so_it_does_from_an_earlier_releases_split(version):
    change = {"preset": "fast", "model.name": "resnet18"}
    assert plan_of({"split": str(FIXTURES / version)} | change).consistency == plan_of(change).consistency


def test_other_flags_leave_an_edited_config_as_it_is_but_for_the_machines_precision(digits_run):
    content = json.loads((digits_run / "config.json").read_text()) | {"mixed_precision": "fp16"}
    content["consistency"]["tolerance"] = 0.25
    Path("edited.json").write_text(json.dumps(content))
    found = plan_of({"consistency.epochs": 7}, Path("edited.json"))
    assert (found.consistency.tolerance, found.consistency.epochs) == (0.25, 7) and found.mixed_precision != "fp16"
