from dataclasses import replace

import pytest
import torch
from helpers import TINY, run_recipe
from safetensors.torch import load_file
from stepping import prepare

from cores_star.engine.average import WeightAverage
from cores_star.run.resolve import resolve_run


@pytest.mark.parametrize(("ambiguity", "say"), [(1.0, 0.5), (0.0, 0.0)])
def test_a_short_run_relabels_weak_views_and_leaves_an_ambiguous_label_half_its_say(ambiguity, say):
    with prepare("consistency", "adaptive") as step:
        objective, (clean, corrupted) = step.objective, step.batch
        objective.verdict = replace(objective.verdict, ambiguity=ambiguity, evidence=0.95)
        right = torch.from_numpy(1 - objective.verdict.scores)
        torch.testing.assert_close(objective.soft_labels()[1][:, 0], say + (1 - say) * right)
        assert torch.equal(objective.trained_views(clean, corrupted)[1], objective.views.weak(corrupted))


@pytest.mark.parametrize("targets", ["verdict", "weak-view"])
def test_a_split_without_corrupted_images_trains_on_the_clean_ones(targets):
    with prepare("consistency", "adaptive", extra={"consistency.targets": targets, "consistency.reviews": 0}) as step:
        step.objective.verdict.clean[:] = True
        step.objective.end_epoch(step.network.eval(), replace(step.epoch, number=0))
        assert {len(batch) for batch in step.objective.begin_epoch(1, torch.Generator()).batches} == {1}


def test_the_average_lags_and_lends_its_weights_without_loss():
    network = torch.nn.BatchNorm1d(1)
    average = WeightAverage(network, 0.4)
    network.weight.data.fill_(5)
    network.running_mean.fill_(8)
    average.update(0.1)
    with average.in_place():
        assert (network.weight.item(), network.running_mean.item()) == (2, 2)
    assert (network.weight.item(), network.running_mean.item()) == (5, 8)


def test_the_long_preset_exports_the_average():
    run = run_recipe("digits", *TINY, "--preset", "long", "--consistency.optimiser.average", 0.1)
    saved, name = load_file(max((run / "checkpoints").iterdir())), "body.head.weight"
    exported = load_file(run / "model.safetensors")[f"network.{name}"]
    assert torch.equal(exported, saved[f"average.{name}"]) and torch.equal(exported, saved[f"network.{name}"])


@pytest.mark.parametrize(
    ("flags", "targets"),
    [({}, "verdict"), ({"model.width": 64}, "weak-view"), ({"model.name": "fastresnet"}, "weak-view")],
)
def test_only_a_small_network_relabels_and_then_strong_view_flags_are_warned_of(flags, targets, capsys):
    config = resolve_run({"data.name": "digits"}, {"preset": "fast", "augment.cutout": 0.4} | flags, None, None, False)
    assert config.consistency.targets == targets
    assert ("--augment.cutout has no effect" in capsys.readouterr().err) == (targets == "verdict")
