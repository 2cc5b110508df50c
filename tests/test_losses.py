import json
from dataclasses import replace

import pytest
import torch
from helpers import FIXTURES
from hypothesis import given, strategies as st
from stepping import first_step, prepare

from augment import DRAWS_PER_IMAGE
from cores_star import consistency_loss, cores_loss, label_prior, sieve_keep, sieve_scores
from cores_star.engine.batching import cut
from cores_star.engine.objective import Rows
from cores_star.engine.schedules import learning_rate_at, milestone
from cores_star.methods.cores.losses import entropy_regulariser
from cores_star.methods.cores.stage_one import beta_at
from cores_star.methods.cores.stage_two import consistency_weight, corrupted_batch_size
from cores_star.run.resolve import make_plan, resolve_run

PAPER = make_plan(resolve_run({"data.name": "cifar10"}, {"preset": "paper"}, None, None, False), 50_000, 10)
PARITY = json.loads((FIXTURES / "parity.json").read_text())


@pytest.mark.parametrize("case", PARITY, ids=lambda case: case["name"])
def test_matches_the_authors_released_loss(case):
    logits, labels = torch.tensor(case["logits"], requires_grad=True), torch.tensor(case["labels"])
    beta = beta_at(case["epoch"], PAPER.sieve)
    sieving = case["epoch"] >= milestone(PAPER.sieve.start, 100)
    keep = sieve_keep(logits, labels) if sieving else torch.ones(len(labels), dtype=torch.bool)
    loss = cores_loss(logits, labels, torch.tensor(case["prior"]), beta, keep)
    loss.backward()
    assert beta == pytest.approx(case["beta"], abs=1e-6)
    assert sieve_scores(logits, labels).tolist() == pytest.approx(case["score"], abs=1e-5)
    assert keep.int().tolist() == case["kept"]
    assert loss.item() == pytest.approx(case["loss"], abs=1e-5)
    torch.testing.assert_close(logits.grad, torch.tensor(case["gradient"]), atol=2e-6, rtol=0)


@pytest.mark.parametrize("case", PARITY, ids=lambda case: case["name"])
def test_the_step_that_trains_has_the_authors_loss_and_gradient(case):
    logits = torch.nn.Parameter(torch.tensor(case["logits"]))
    network = torch.nn.Module()
    network.logits, network.forward = logits, lambda images: logits
    count, classes = logits.shape
    rows = Rows(torch.arange(count), torch.zeros(count, DRAWS_PER_IMAGE), torch.ones(count), count, count)
    with prepare("sieve", "paper", extra={"preset": "paper", "model.name": "fastnet"}, classes=classes) as step:
        step.objective.labels = torch.tensor(case["labels"])
        epoch = replace(step.objective.begin_epoch(case["epoch"], torch.Generator()), prior=torch.tensor(case["prior"]))
        terms = first_step(step, network, replace(epoch, batches=[(rows,)]))
    assert terms["loss"].item() == pytest.approx(case["loss"], abs=1e-5)
    torch.testing.assert_close(logits.grad, torch.tensor(case["gradient"]), atol=2e-6, rtol=0)


def test_the_step_that_trains_has_the_papers_stage_two_loss_and_gradient():
    """One pass gives the logits of two clean images, and of two corrupted images' strong and weak views."""
    clean, strong, weak = [[0.5, 0.5], [0.2, 0.8]], [[0.5, 0.5], [0.4, 0.6]], [[0.8, 0.2], [0.1, 0.9]]
    logits, seen = torch.nn.Parameter(torch.tensor(clean + strong + weak).log()), []
    network = torch.nn.Module()
    network.logits, network.forward = logits, lambda images: seen.append(images) or logits
    with prepare("consistency", "paper", extra={"preset": "paper", "model.name": "fastnet"}, classes=2) as step:
        first, second = cut(torch.arange(4), 2, torch.Generator().manual_seed(0))
        terms = first_step(step, network, replace(step.epoch, batches=[(first, second)]))
        views = step.objective.views
        shown = (views.strong, first), (views.strong, second), (views.weak, second)
        assert torch.equal(*seen, torch.cat([view(rows.index, rows.draws) for view, rows in shown]) / 255)
    # 40% of the images are corrupted, for which the authors' weight is 0.4.
    fit, divergence = (0.693147 + 0.223144) / 2, (0.192745 + 0.226289) / 2
    assert {name: value.item() for name, value in terms.items()} == pytest.approx(
        {"loss_cross_entropy": fit, "loss_consistency": divergence, "loss": fit + 0.4 * divergence}, abs=1e-5
    )
    expected = [[-0.25, 0.25], [0.1, -0.1], [-0.06, 0.06], [0.06, -0.06], [0, 0], [0, 0]]
    torch.testing.assert_close(logits.grad, torch.tensor(expected))


@given(st.integers(2, 200), st.floats(0.01, 1e4), st.integers(0, 2**31))
def test_a_label_above_chance_is_always_kept(classes, scale, seed):
    generator = torch.Generator().manual_seed(seed)
    logits = scale * torch.randn(64, classes, generator=generator)
    labels = torch.cat([logits[:8].argmax(1), torch.randint(classes, (56,), generator=generator)])
    above_chance = logits.softmax(1)[torch.arange(64), labels] > (1 + 1e-4) / classes
    assert above_chance.any()
    assert sieve_keep(logits, labels)[above_chance].all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_huge_half_precision_logits_give_the_float32_result(dtype):
    logits = (1e4 * torch.randn(16, 10, generator=torch.Generator().manual_seed(0))).to(dtype).requires_grad_()
    labels, prior = torch.arange(16) % 10, torch.full((10,), 0.1)

    def total(x):
        return cores_loss(x, labels, prior, 2.0) + (consistency_loss(x.flip(0), x) + entropy_regulariser(x, 1.0)).mean()

    total(logits).backward()
    assert total(logits).dtype == torch.float32 and total(logits) == total(logits.float())
    assert total(logits).isfinite() and logits.grad.isfinite().all() and sieve_scores(logits, labels).isfinite().all()


def test_consistency_is_the_kl_from_a_detached_weak_view():
    weak = torch.tensor([[0.8, 0.2]]).log().requires_grad_()
    strong = torch.tensor([[0.5, 0.5]]).log().requires_grad_()
    loss = consistency_loss(weak, strong)
    loss.sum().backward()
    assert loss.item() == pytest.approx(0.192745, abs=1e-5)
    assert weak.grad is None and strong.grad[0].tolist() == pytest.approx([-0.3, 0.3])


def test_keeping_nothing_gives_zero_loss_and_the_prior_counts_kept_labels():
    labels = torch.tensor([0, 0, 1, 2])
    assert cores_loss(torch.randn(4, 3), labels, torch.ones(3) / 3, 2.0, torch.zeros(4, dtype=torch.bool)) == 0
    assert label_prior(labels, 3, torch.tensor([True, False, True, False])).tolist() == [0.5, 0.5, 0.0]


def test_the_paper_preset_has_the_authors_schedule():
    assert [beta_at(epoch, PAPER.sieve) for epoch in (9, 10, 39, 99)] == [0, 0, 2, 2]
    assert (milestone(PAPER.sieve.start, 100), milestone(PAPER.sieve.split_at, 100)) == (31, 40)
    assert [learning_rate_at(progress, PAPER.sieve.optimiser) for progress in (0, 0.499, 0.5)] == [0.1, 0.1, 0.01]
    rates = [learning_rate_at(epoch / 1600, PAPER.consistency.optimiser) for epoch in (0, 120, 860, 1600)]
    assert rates == pytest.approx([0.001, 0.3, 0.15, 0])
    assert [corrupted_batch_size(320, rate) for rate in (0.2, 0.4, 0.6)] == [80, 160, 240]
    assert [consistency_weight(rate) for rate in (0.2, 0.4, 0.6)] == [0.2, 0.4, 0.9]


@pytest.mark.parametrize(("preset", "beta"), [("fast", 2), ("full", 10), ("pretrained", 10)])
def test_the_papers_beta_for_100_classes_is_held_back_only_in_a_short_stage_from_scratch(preset, beta):
    config = resolve_run({"data.name": "cifar100"}, {"preset": preset, "sieve.rule": "paper"}, None, None, False)
    assert make_plan(config, 50_000, 100).sieve.beta == beta
