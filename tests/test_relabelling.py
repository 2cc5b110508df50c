from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY, run_recipe
from safetensors.torch import load_file
from stepping import gradient, prepare

from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.engine.average import WeightAverage
from cores_star.engine.batching import cut
from cores_star.methods.adaptive import posterior
from cores_star.methods.mixup import Mixup
from cores_star.run.resolve import resolve_run


@pytest.mark.parametrize(("ambiguity", "say"), [(1.0, 0.5), (0.0, 0.0)])
def test_a_short_run_relabels_weak_views_and_leaves_an_ambiguous_label_half_its_say(ambiguity, say):
    with prepare("consistency", "adaptive") as step:
        objective, (clean, corrupted) = step.objective, step.batch
        objective.verdict = replace(objective.verdict, ambiguity=ambiguity, evidence=0.95)
        right = torch.from_numpy(1 - objective.verdict.scores)
        torch.testing.assert_close(objective.soft_labels()[1][:, 0], say + (1 - say) * right)
        assert torch.equal(objective.trained_views(clean, corrupted)[1], objective.views.weak(corrupted))


@pytest.mark.parametrize("targets", ["verdict", "weak-view", "blend", "posterior"])
def test_a_split_without_corrupted_images_trains_on_the_clean_ones(targets):
    with prepare("consistency", "adaptive", extra={"consistency.targets": targets, "consistency.reviews": 0}) as step:
        step.objective.verdict.clean[:] = True
        step.objective.end_epoch(step.network.eval(), replace(step.epoch, number=0))
        assert {len(batch) for batch in step.objective.begin_epoch(1, torch.Generator()).batches} == {1}


def test_a_sure_network_overrules_an_unsure_verdict_only_in_a_blend():
    known, weak = torch.tensor([[0.6, 0.3, 0, 0]]), torch.tensor([[0.1, 0.9, 0, 0]])
    for targets, expected in (("weak-view", [0.61, 0.39]), ("blend", [0.71**2, 1.29**2])):
        with prepare("consistency", "adaptive", extra={"consistency.targets": targets}) as step:
            taught = step.objective.log_targets(known, weak).exp()
        torch.testing.assert_close(taught, F.normalize(torch.tensor([[*expected, 0, 0]]), p=1))


@pytest.mark.parametrize(("unlabelled", "size"), [(0, 5), (50, 10), (95, 40)])
def test_a_blends_corrupted_batch_grows_with_the_unlabelled_part(unlabelled, size):
    with prepare("consistency", "adaptive", extra={"consistency.targets": "blend"}) as step:
        step.objective.split.labels[:unlabelled] = UNLABELLED
        assert step.objective.corrupted_size(10, 0.4) == size


@pytest.mark.parametrize(("reviews", "epoch", "waiting"), [([], 0, False), ([2, 4], 2, True), ([2, 4], 3, False)])
def test_a_blend_learns_no_suggestion_for_a_rejected_label_until_it_is_reviewed(reviews, epoch, waiting):
    with prepare("consistency", "adaptive", extra={"consistency.targets": "blend"}) as step:
        objective, corrupted = step.objective, (~step.objective.verdict.clean).nonzero()[0]
        objective.rescoring_epochs, objective.split.labels[corrupted[:3]] = reviews, UNLABELLED
        batches = objective.begin_epoch(epoch, torch.Generator()).batches
    drawn = {int(row) for batch in batches for row in batch[1].index}
    assert drawn <= set(corrupted) and (drawn == set(corrupted[:3])) == waiting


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


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        ({}, "verdict"),
        ({"model.width": 32}, "verdict"),
        ({"model.width": 96}, "weak-view"),
        ({"consistency.strong_clean": False}, "weak-view"),
    ],
)
def test_standard_relabels_unless_its_network_would_memorise_sooner(flags, targets):
    config = resolve_run({"data.name": "digits"}, {"preset": "standard"} | flags, None, None, False)
    assert config.consistency.targets == targets


def test_label_likelihoods_recover_the_noise_and_say_nothing_of_an_unlabelled_image():
    true = np.repeat([0, 1, 2], 4000)
    labels = np.select([np.arange(12000) < 1000, np.arange(12000) >= 11000], [1, UNLABELLED], true)
    wrong = (labels != true).astype(np.float32)
    others = {"alternatives": true[:, None], "probabilities": wrong[:, None]}
    likelihoods = posterior.label_likelihoods(Verdict.from_scores(labels, wrong, 0.5, **others), 3)
    expected = torch.tensor([[0.75, 0, 0], [0.25, 1, 0], [0, 0, 1]])
    torch.testing.assert_close(likelihoods[:3], expected, atol=0.005, rtol=0)
    assert likelihoods.min() > 0 and likelihoods[UNLABELLED].tolist() == [1, 1, 1]


@pytest.mark.parametrize(("classes", "power"), [(4, 1.0), (10, 1.0), (100, 0.5)])
def test_an_undecided_network_learns_what_the_given_labels_say_of_the_classes(classes, power):
    with prepare("consistency", "adaptive", extra={"consistency.targets": "posterior"}, classes=classes) as step:
        objective, (clean, corrupted), logits = step.objective, step.batch, torch.zeros(classes, requires_grad=True)
        loss = step.loss(lambda views: logits.expand(len(views), classes), step.batch)
        loss.value.backward()
        odds = posterior.label_likelihoods(objective.verdict, classes)[objective.labels[corrupted.index]]
        taught = F.one_hot(objective.labels[clean.index], classes).float().mean(0)
        taught += step.epoch.weight * F.normalize(odds**power, p=1).mean(0)
    torch.testing.assert_close(logits.grad, taught.sum() / classes - taught)
    terms = {name: value.item() for name, value in loss.terms.items()}
    assert terms == pytest.approx({"loss_cross_entropy": np.log(classes), "loss_consistency": np.log(classes)})


def test_without_mixing_posterior_targets_give_one_gradient_however_the_batch_is_cut(monkeypatch):
    mixed = gradient("consistency", "adaptive", "posterior")
    monkeypatch.setattr(posterior, "_MIXUP_ALPHA", 1e-9)
    whole = gradient("consistency", "adaptive", "posterior")
    assert not torch.allclose(mixed, whole, atol=1e-3)
    for parts in (3, 40):
        torch.testing.assert_close(gradient("consistency", "adaptive", "posterior", parts), whole, atol=1e-5, rtol=1e-4)


def test_mixup_pairs_inputs_and_targets_alike():
    rows = cut(torch.arange(8), 8, torch.Generator().manual_seed(0))[0]
    shares = Mixup(8, 1.0, rows)(torch.eye(8))
    images = torch.rand(8, 3, 4, 4)
    assert shares.diag().min() >= 0.5 and shares.diag().min() < 1
    torch.testing.assert_close(Mixup(8, 1.0, rows)(images), torch.einsum("ij,jchw->ichw", shares, images))
