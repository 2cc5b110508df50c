"""What is added to the paper's method, piece by piece and in whole runs."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import TINY, metrics_of, run_recipe, same_weights
from hypothesis import given, strategies as st
from safetensors.torch import load_file
from stepping import prepare

from cores_star import load_model, load_split
from cores_star.engine.average import WeightAverage
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.feed import Feed
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.methods.additions.class_sizes import aligning_shift, estimate_class_sizes
from cores_star.methods.additions.class_thresholds import kept_limits, kept_within, thresholds_within
from cores_star.methods.additions.final_list import final_list
from cores_star.methods.additions.targets import blended_logits, label_counts, label_log_likelihoods
from cores_star.methods.cores import stage_one
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.additions import ADDITIONS, ALL_OFF, method_in_words
from cores_star.settings.flat import settings_of
from cores_star.settings.presets import PRESETS


def split_of(counts, right, **more):
    """Each label has `counts` images, of which the first `right` are surely right and the rest surely wrong."""
    labels = np.repeat(np.arange(len(counts)), counts)
    wrong = np.concatenate([np.arange(n) >= kept for n, kept in zip(counts, right, strict=True)])
    return with_scores(labels, wrong, **more)


def with_scores(labels, scores, **more):
    scores = np.asarray(scores, np.float32)
    others = {"alternatives": (labels[:, None] + 1) % (labels.max() + 1), "probabilities": scores[:, None]}
    return LabelPosterior.from_scores(labels, scores, 0.5, **others, **more)


def config_of(flags):
    return resolve_run({"data.name": "cifar100"}, flags, None, None, False)


@pytest.mark.parametrize("preset", [name for name in PRESETS if not name.startswith("pretrained")])
@pytest.mark.parametrize("images", [300, 50_000])
def test_every_preset_from_scratch_has_the_regulariser_the_sieve_and_consistency(preset, images):
    plan = make_plan(config_of({"preset": preset}), images, 100)
    assert plan.sieve.beta > 0 and plan.sieve.regulariser == "confidence" and plan.sieve.start < 0.5
    assert plan.consistency.weight is None and "without" not in method_in_words(plan)


def test_the_paper_preset_has_no_addition_and_the_first_line_says_what_differs():
    assert ALL_OFF.items() <= settings_of(config_of({"preset": "paper"})).items()
    for flags, words in (
        ({"preset": "paper"}, "method star: CORES²* as published"),
        ({"preset": "fast"} | ALL_OFF, "method star: CORES²* as published"),
        ({"preset": "paper", "method": "cores"}, "method cores: CORES² as published"),
        ({"preset": "paper", "consistency.reviews": 2}, "method star: CORES²* with re-scoring"),
        ({"preset": "paper", "sieve.beta": 0}, "without the confidence regulariser, with no addition"),
        ({"preset": "paper", "method": "clean-only"}, "without the consistency loss, with no addition"),
        ({"preset": "pretrained", "model.fine_tune": False}, "frozen features, and a solved head"),
    ):
        assert method_in_words(config_of(flags)).endswith(words)


def test_a_run_sieves_regularises_and_has_a_consistency_loss_and_says_so(capsys):
    run = run_recipe("digits", *TINY)
    first_line, history = capsys.readouterr().out.splitlines()[0], Checkpoints(run / "checkpoints").newest().history
    assert history[0]["kept_share"] == 1 > history[2]["kept_share"] and history[2]["loss_regulariser"] < 0
    assert all(record["loss_consistency"] > 0 for record in history[3:])
    words = json.loads((run / "config.json").read_text())["what_ran"]
    assert "an averaged teacher" in words and first_line.endswith(words)
    assert words.replace("'", "&#39;") in (run / "report.html").read_text()


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *((each.flag, each.off) for each in ADDITIONS if each.flag.startswith("consistency.")),
        ("augment.policy", "autoaugment"),
        ("augment.cutout", 0.5),
    ],
)
def test_each_flag_of_stage_two_changes_the_model(digits_run, flag, value):
    flags = [f"--{flag.replace('.', '.no_')}"] if value is False else [f"--{flag}", value]
    assert not same_weights(run_recipe("digits", "--split", digits_run, *flags), digits_run)


@pytest.mark.parametrize(("limit", "least"), [(200, 0.4), (300, 0.7)])
def test_the_final_list_of_a_small_set_is_no_worse_than_its_split(limit, least):
    metrics = metrics_of(run_recipe("digits", "--data.limit", limit, "--model.width", 32, "--threads", 1))
    assert metrics["detection"]["f1"] > max(metrics["stages"]["sieve"]["wrong_label_f1"] - 0.03, least)


def test_a_class_that_always_fails_the_sieve_is_lost_only_without_class_thresholds_and_then_named(capsys, monkeypatch):
    scores = stage_one.sieve_scores
    monkeypatch.setattr(stage_one, "sieve_scores", lambda logits, labels: scores(logits, labels) + 99 * (labels == 7))
    flags = (*TINY, "--method", "cores", "--sieve.rule", "paper")
    split = load_split(run_recipe("digits", *flags))
    assert split.clean[split.labels == 7].mean() >= 0.4 and "kept no image" not in capsys.readouterr().err
    split = load_split(run_recipe("digits", *flags, "--sieve.no_class_thresholds", "--out", "plain"))
    assert not split.clean[split.labels == 7].any() and re.search("kept no image of .*'7'", capsys.readouterr().err)


def test_stage_ones_threshold_leaves_0_only_for_a_label_that_would_keep_too_few_or_too_many():
    scores = torch.tensor([-3.0, -2, -1, 5, 1, 2, 3, 4, -4, -3, -2, -1, -4, -3, -2, -1, -4, -3, -2, -1])
    limits = torch.tensor([[2, 2, 2, 2, 2, 0], [4, 4, 3, 0, 4, 0]])
    assert thresholds_within(scores, torch.arange(20) // 4, *limits).tolist() == [0, 2, -2, -3, 0, 0]


def test_rescoring_keeps_each_label_within_its_limits():
    scores, labels = torch.tensor([3.0, 2, 9, -1, -2, -3, 0, 5, 0]), torch.arange(9) // 3
    kept = kept_within(scores, labels, 1.0, torch.tensor([1, 1, 1]), torch.tensor([2, 2, 3]))
    assert kept.nonzero()[:, 0].tolist() == [1, 4, 5, 6, 8]


@pytest.mark.parametrize(("low", "evidence", "most"), [(0.5, 0.9, 50), (0.25, 0.9, 75), (0.0, 0.9, 90), (0.5, 0.6, 90)])
def test_only_a_split_that_is_unsure_of_its_rate_is_widened(low, evidence, most):
    split = split_of([100, 100], [50, 50], noise_rate_range=np.array([low, 0.6]), evidence=evidence)
    assert [limit.tolist() for limit in kept_limits(split, torch.tensor([90.0, 90]))] == [[50, 50], [most, most]]


@pytest.mark.parametrize(
    ("counts", "right", "sizes"),
    [
        ([1000, 100, 10, 0], [1000, 100, 10, 0], [1000, 100, 10, 0]),  # right labels
        ([220, 60, 60, 60], [60, 60, 60, 60], [100, 100, 100, 100]),  # one label attracts all mistakes
        ([130, 130, 100, 40], [80, 80, 60, 20], [100, 100, 100, 100]),  # a class is often given other labels
        ([1000, 100, 10], [900, 90, 9], [974.2, 123.5, 12.3]),  # a long tail
    ],
)
def test_class_sizes_are_even_only_where_the_noise_can_explain_the_counts(counts, right, sizes):
    assert estimate_class_sizes(split_of(counts, right), len(counts)).tolist() == pytest.approx(sizes, abs=0.1)


@given(st.integers(2, 30), st.integers(0, 2**31))
def test_aligned_predictions_have_the_classes_sizes(classes, seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(300, classes, generator=generator) + 5 * torch.randn(classes, generator=generator)
    sizes = 1 + 50 * torch.rand(classes, generator=generator)
    shares = (logits + aligning_shift(logits, sizes)).softmax(1).mean(0)
    torch.testing.assert_close(shares, sizes / sizes.sum(), atol=1e-3, rtol=0.01)


def test_the_exported_model_is_aligned_too(digits_run):
    saved = load_file(max((digits_run / "checkpoints").iterdir()))
    model = load_model(digits_run)
    assert model.logit_shift.std() > 0 and torch.equal(model.logit_shift, saved["objective.shift"])
    assert torch.equal(model.network.body.head.weight, saved["average.body.head.weight"])


def test_label_likelihoods_recover_the_noise_and_say_nothing_of_an_unlabelled_image():
    true = np.repeat([0, 1, 2], 4000)
    labels = np.select([np.arange(12000) < 1000, np.arange(12000) >= 11000], [1, UNLABELLED], true)
    posterior = replace(with_scores(labels, labels != true), alternatives=true[:, None])
    likelihoods = label_log_likelihoods(label_counts(posterior, 3)).exp()
    expected = torch.tensor([[0.75, 0, 0], [0.25, 1, 0], [0, 0, 1]])
    torch.testing.assert_close(likelihoods[:3], expected, atol=0.005, rtol=0)
    assert likelihoods.min() > 0 and likelihoods[UNLABELLED].tolist() == [1, 1, 1]


def test_the_strong_view_learns_the_teachers_sharpened_aligned_and_weighed_prediction():
    with prepare("consistency", "ours") as step:
        objective, student = step.objective, torch.zeros(4, requires_grad=True)
        (batch,) = next(Feed(objective, step.runtime).steps(step.epoch.batches))
        teacher, alignment = torch.tensor([0.4, 0.3, 0.2, 0.1]), torch.tensor([1.0, 2, 1, 1])
        objective.average.network = lambda views: teacher.log().expand(len(views), 4)
        objective.partition.target_shift = alignment.log()
        evidence = objective.partition.log_likelihoods[objective.labels[batch[1].indices]].exp()
        loss = objective.loss(lambda views: student.expand(len(views), 4), batch, step.epoch)
        loss.terms["loss_consistency"].backward()
    target = teacher**2 * alignment * evidence
    torch.testing.assert_close(student.grad, 0.25 - (target / target.sum(1, keepdim=True)).mean(0))


def test_in_fine_tuning_a_sure_network_overrules_an_unsure_soft_label():
    known, weak = torch.tensor([[0.6, 0.3, 0, 0]]), torch.tensor([[0.1, 0.9, 0, 0]])
    expected = torch.tensor([[0.71**2, 1.29**2, 0, 0]])
    torch.testing.assert_close(blended_logits(weak.log(), 0.5, known).softmax(1), expected / expected.sum())


def rescored(labels, margin):
    """Every label is kept, and leads or trails by the margin."""
    return LabelPosterior(labels=labels, clean=labels >= 0, scores=np.full(len(labels), margin, np.float32))


def test_a_network_that_fits_every_label_clears_none_of_the_splits_flags():
    labels, random = np.arange(200) % 4, np.random.default_rng(0)
    split, last = (
        with_scores(labels, np.where(np.arange(200) < 60, 0.8, 0.1)),
        with_scores(labels, random.random(200) / 20),
    )
    assert np.array_equal(final_list(split, last, rescored(labels, -5)).flagged, split.flagged)


def test_a_network_that_has_not_memorised_overrules_the_split():
    rows = np.arange(2000)
    labels = np.where(rows == 700, UNLABELLED, rows % 4)
    split = with_scores(labels, np.where(rows < 600, 0.8, 0.1))
    last = with_scores(labels, np.where((rows >= 400) & (rows < 800), 0.8, 0.1))
    assert np.array_equal(final_list(split, last, rescored(labels, 1)).flagged, last.flagged)


def test_the_average_lags_and_lends_its_weights_without_loss():
    network = torch.nn.BatchNorm1d(1)
    average = WeightAverage(network, 0.4)
    network.weight.data.fill_(5)
    network.running_mean.fill_(8)
    average.update(average.weight(0.1))
    assert average.network(torch.tensor([[3.0]])).item() == pytest.approx(2, abs=1e-4)
    with average.in_place():
        assert (network.weight.item(), network.running_mean.item()) == (2, 2)
    assert (network.weight.item(), network.running_mean.item()) == (5, 8)


@pytest.mark.parametrize(("unlabelled", "size"), [(0, 5), (50, 10), (80, 40)])
def test_the_corrupted_batch_grows_with_the_unlabelled_part(unlabelled, size):
    with prepare("consistency", "ours", extra={"consistency.batch_size": 10}) as step:
        step.objective.labelled = step.objective.labelled[unlabelled:]
        assert step.objective.begin_epoch(0, torch.Generator()).batches[0][1].total == size


@pytest.mark.parametrize(
    ("preset", "classes", "tolerance"), [("fast", 10, 5), ("standard", 10, 1.5), ("standard", 100, 5)]
)
def test_the_sieve_is_wide_only_where_the_network_underfits(preset, classes, tolerance):
    config = resolve_run({"data.name": "arrays"}, {"preset": preset}, None, None, False)
    assert make_plan(config, 50_000, classes).consistency.tolerance == tolerance
