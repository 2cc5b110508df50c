import copy
import dataclasses

import numpy as np
import pytest
import torch
from helpers import TINY, metrics_of, run_recipe
from stepping import METHODS, OBJECTIVES, first_step, gradient, prepare, step_of

from cores_star.engine import runtime
from cores_star.engine.batching import cut, stratified
from cores_star.engine.checkpoints import Checkpoints
from cores_star.engine.feed import Feed
from cores_star.engine.loop import convert_sync_batchnorm
from cores_star.engine.views import FeatureViews, PixelViews
from cores_star.models.classifier import Classifier, Head, ModelSpec


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stage", ["supervised", "sieve", "consistency"])
@pytest.mark.parametrize(("policy", "kind"), [("autoaugment", "sgd"), ("randaugment", "muon")])
def test_a_step_never_waits_for_the_device(stage, method, policy, kind):
    """The meta device raises on .item(), on boolean indexing and on tensors left on the CPU."""
    with prepare(stage, method, "meta", {"augment.policy": policy}) as step:
        step.objective.optimiser = dataclasses.replace(step.objective.optimiser, kind=kind, clip=5.0)
        taken = step_of(step, step.network.train())
        terms = next(taken.through(step.epoch))()
    assert all(value.is_meta for value in terms.values()) and len(taken.optimiser.state) > 5


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_accumulation_gives_the_whole_batchs_gradient(objective):
    whole = gradient(*objective)
    assert whole.norm() > 0
    for parts in (3, 40):  # 40 leaves some parts with nothing but padding
        torch.testing.assert_close(gradient(*objective, parts), whole, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("accumulation", [1, 3])
def test_strong_views_that_are_made_ahead_take_one_call_a_part_and_are_the_same(accumulation):
    with prepare("consistency", "ours", extra={"preset": "long"}) as step:
        batches, views, calls = step.epoch.batches, step.objective.views, []
        feed = Feed(step.objective, step.runtime, accumulation)
        one_by_one = [next(feed.steps([batch])) for batch in batches]
        strong, views._strong = views._strong, lambda images, draws: calls.append(1) or strong(images, draws=draws)
        torch.testing.assert_close(list(feed.steps(batches)), one_by_one, atol=0, rtol=0)
    assert len(calls) == 2 and len(batches) > 1


def test_shards_of_unequal_size_make_the_same_number_of_passes():
    """With --sync_batchnorm, each pass is a collective."""
    sizes = []
    with prepare("consistency", "ours") as step:
        step.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        batch = step.epoch.batches[0][0], *cut(torch.arange(31), 31, torch.Generator())
        first_step(step, epoch=dataclasses.replace(step.epoch, batches=[batch]), accumulation=2)
    assert len(sizes) == len(set(sizes)) == 2


def test_only_a_backbones_head_gets_a_higher_rate():
    with prepare("sieve", "paper") as step:
        own = torch.nn.ModuleDict({"preprocess": torch.nn.Linear(2, 2), "head": torch.nn.Linear(2, 2)})
        groups = step.objective.session.inputs.parameter_groups
        assert [group.rate_factor for group in groups(own)] == [1]
        assert [group.rate_factor for group in groups(torch.nn.Sequential(own, Head(2, 2)))] == [1, 10, 10]


def test_a_few_corrupted_samples_get_no_batchnorm_statistics_of_their_own():
    sizes = []
    with prepare("consistency", "ours") as step:
        step.objective.partition.posterior.clean[2:] = True
        step.network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
        epoch = step.objective.begin_epoch(0, torch.Generator().manual_seed(0))
        terms = first_step(step, step.network.train(), epoch)
    assert min(sizes) > step.objective.plan.consistency.batch_size and terms["loss_consistency"] > 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stage", ["supervised", "sieve", "consistency"])
def test_beginning_an_epoch_changes_nothing(stage, method):
    with prepare(stage, method) as step:
        before, state = dict(vars(step.objective)), copy.deepcopy(step.objective.state())
        step.objective.begin_epoch(1, torch.Generator())
    assert vars(step.objective).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(step.objective).items())
    torch.testing.assert_close(step.objective.state(), state, atol=0, rtol=0)


def test_overflowing_steps_are_skipped_and_counted(monkeypatch):
    """A CPU has no loss scaler of its own, so the run gets one whose scale overflows at first."""
    scalers = []

    class Scaled(runtime.Runtime):
        def __init__(self, config):
            super().__init__(config)
            self.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-50)
            scalers.append(self.accelerator.scaler)

    monkeypatch.setattr(runtime, "Runtime", Scaled)
    run = run_recipe(
        "digits",
        *TINY,
        "--method",
        "cores",
        "--sieve.epochs",
        1,
        "--sieve.rule",
        "paper",
        "--sieve.beta",
        1000,
        "--sieve.ramp_start",
        0,
        "--mixed_precision",
        "no",
    )
    assert metrics_of(run)["stages"]["sieve"]["skipped_steps"] >= 1
    assert Checkpoints(run / "checkpoints").newest().scaler["scale"] == scalers[0].get_scale() < 2.0**127


def test_bf16_trains_end_to_end_and_a_cpu_without_it_warns(capsys, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    seen = set()
    hook = torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    with hook:
        run = run_recipe("digits", *TINY, "--mixed_precision", "bf16")
    assert torch.bfloat16 in seen and metrics_of(run)["test_accuracy"] > 0.3
    assert "bf16 is many times slower" in capsys.readouterr().err
    run_recipe("digits", *TINY, "--mixed_precision", "fp16", "--method", "cores", "--out", "half")
    assert "fp16 is ignored" in capsys.readouterr().err


def test_shared_batchnorm_keeps_timms_activations():
    from timm.layers import BatchNormAct2d

    network, images = torch.nn.Sequential(BatchNormAct2d(3)).eval(), torch.randn(2, 3, 4, 4)
    before = network(images)
    convert_sync_batchnorm(convert_sync_batchnorm(network))  # once for each stage
    assert isinstance(network[0], torch.nn.SyncBatchNorm) and torch.equal(network.eval()(images), before)


def test_a_classifier_follows_its_own_network_to_another_device():
    spec = ModelSpec(
        architecture="custom", class_names=["a", "b"], image_shape=[1, 2, 2], mean=[0], std=[1], mirror=True, width=4
    )
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2)).to("meta")
    assert Classifier(spec, network)(torch.zeros(3, 1, 2, 2, device="meta")).shape == (3, 2)


def test_stratified_batches_hold_the_classes_in_proportion():
    labels = torch.tensor([0] * 300 + [1] * 100)
    order = stratified(torch.arange(400), labels, torch.Generator().manual_seed(0))
    assert sorted(order.tolist()) == list(range(400))
    assert all(9 <= labels[batch].sum() <= 11 for batch in order.split(40))


def test_views_read_the_right_rows():
    with prepare("sieve", "paper") as step:
        (rows,) = step.epoch.batches[0]
    cpu = torch.device("cpu")
    features = FeatureViews(np.arange(100, dtype=np.float32)[:, None], cpu)
    assert torch.equal(features.weak(rows.index, rows.draws)[:, 0], 1.0 * rows.index)
    images = np.arange(100, dtype=np.uint8).reshape(100, 1, 1, 1).repeat(8, 2).repeat(8, 3)
    pixels = PixelViews(images, step.objective.plan.augment, cpu)
    assert torch.equal(pixels.weak(rows.index, rows.draws)[:, 0, 4, 4], rows.index.byte())
