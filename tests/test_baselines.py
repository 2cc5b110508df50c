"""The field's baselines, each against values worked out from its paper's equations."""

import math

import pytest
import torch
from helpers import TINY, metrics_of, run_recipe
from stepping import first_step, prepare

from cores_star.methods.co_teaching import exchanged_loss, kept_share
from cores_star.methods.dividemix import clean_probability, mixmatch_loss, sharpened
from cores_star.methods.elr import elr_losses
from cores_star.methods.gce import gce_losses
from cores_star.methods.mixup import Mixup
from cores_star.models.classifier import linear_head
from cores_star.models.pair import Pair

P = torch.tensor([[0.5, 0.3, 0.2]])
LABEL = torch.tensor([1])


def test_gce_runs_from_cross_entropy_to_the_absolute_error():
    found = [gce_losses(P.log(), LABEL, q).item() for q in (1e-6, 0.7, 1)]
    assert found == pytest.approx([-math.log(0.3), (1 - 0.3**0.7) / 0.7, 0.7], abs=1e-5)


def test_elr_has_the_papers_gradient():
    logits, targets = P.log().requires_grad_(), torch.tensor([[0.7, 0.1, 0.0]])
    loss = elr_losses(logits, LABEL, targets, 3.0)
    loss.backward()
    agreement = 0.5 * 0.7 + 0.3 * 0.1
    assert loss.item() == pytest.approx(-math.log(0.3) + 3 * math.log(1 - agreement))
    pull = P / (1 - agreement) * (agreement - targets)
    torch.testing.assert_close(logits.grad, P - torch.tensor([0.0, 1, 0]) + 3 * pull)


def test_co_teaching_trains_on_the_peers_smallest_losses():
    assert [kept_share(epoch, 200, 0.4) for epoch in (0, 5, 10, 199)] == pytest.approx([1, 0.8, 0.6, 0.6])
    own, peers = torch.tensor([1.0, 2, 4, 8, 16]), torch.tensor([9.0, 8, 1, 2, 0])
    assert exchanged_loss(own, peers, torch.tensor([0.25] * 4 + [0]), 0.5) == (4 + 8) / 2


def test_dividemix_divides_sharpens_and_adds_its_three_terms():
    losses = torch.cat([torch.linspace(0, 0.5, 60), torch.linspace(3, 4, 40)])
    assert (clean_probability(losses) > 0.5).tolist() == [True] * 60 + [False] * 40
    torch.testing.assert_close(sharpened(P), torch.tensor([[25, 9, 4]]) / 38)
    predicted, targets = torch.tensor([[0.8, 0.2], [0.6, 0.4]]), torch.tensor([[0.9, 0.1], [0.5, 0.5]])
    fit, guess = -0.9 * math.log(0.8) - 0.1 * math.log(0.2), 0.1**2
    uniform = 0.5 * math.log(0.5 / 0.7) + 0.5 * math.log(0.5 / 0.3)
    assert mixmatch_loss(predicted.log(), targets, 1, 25).item() == pytest.approx(fit + 25 * guess + uniform)


@pytest.mark.parametrize(("method", "epochs"), [("gce", 17), ("elr", 17), ("co-teaching", 9), ("dividemix", 4)])
def test_each_learns_within_the_same_compute(method, epochs):
    flags = ("--noise.kind", "symmetric", "--noise.rate", 0.2, "--consistency.epochs", 12, "--method", method)
    metrics = metrics_of(run_recipe("digits", *TINY, *flags))
    assert metrics["stages"]["supervised"]["epochs"] == epochs and metrics["test_accuracy"] > 0.35  # chance is 0.1


def test_peers_that_would_start_equal_are_made_to_differ():
    head = torch.nn.Sequential(linear_head(4, 3))
    first, second = Pair(head, head.state_dict())((torch.eye(4),) * 2)
    assert not first.any() and second.any()


def test_mixup_pairs_inputs_and_targets_alike():
    torch.manual_seed(0)
    mix = Mixup(8, 1.0)
    shares = mix(torch.eye(8))
    images = torch.rand(8, 3, 4, 4)
    assert shares.diag().min() >= 0.5 and shares.diag().min() < 1
    torch.testing.assert_close(mix(images), torch.einsum("ij,jchw->ichw", shares, images))


@pytest.mark.parametrize(("preset", "kind"), [("fast", "weak"), ("long", "strong")])
def test_cross_entropy_trains_on_the_views_that_stars_clean_part_gets(preset, kind):
    seen = []
    with prepare("supervised", "ours", extra={"preset": preset}) as step:
        step.network.register_forward_pre_hook(lambda _, images: seen.extend(images))
        first_step(step)
        (rows,) = step.epoch.batches[0]
        assert torch.equal(*seen, getattr(step.objective.views, kind)(rows.index, rows.draws) / 255)
        assert step.objective.plan.consistency.strong_clean == (kind == "strong")
