import dataclasses

import numpy as np
import pytest
import torch
from helpers import TINY, metrics_of, run_recipe
from stepping import gradient, prepare

from cores_star import pipeline
from cores_star.engine.optimisers import build_optimiser
from cores_star.engine.step import train_step
from cores_star.engine.views import FeatureViews, PixelViews
from cores_star.objectives.batching import stratified


@pytest.mark.parametrize("rule", ["paper", "adaptive"])
@pytest.mark.parametrize("stage", ["supervised", "sieve", "consistency"])
@pytest.mark.parametrize(("policy", "kind"), [("autoaugment", "sgd"), ("randaugment", "muon")])
def test_a_step_never_waits_for_the_device(stage, rule, policy, kind):
    """The meta device raises on .item(), on boolean indexing and on tensors left on the CPU."""
    network, objective, batch, runtime = prepare(stage, rule, "meta", {"augment.policy": policy})
    optimiser = build_optimiser(network, dataclasses.replace(objective.config.sieve.optimiser, kind=kind))
    terms = train_step(network.train(), optimiser, objective, batch, runtime, accumulation=1, clip=5.0)
    assert all(value.is_meta for value in terms.values()) and len(optimiser.state) > 5


@pytest.mark.parametrize(("stage", "rule"), [("sieve", "paper"), ("sieve", "adaptive"), ("consistency", "adaptive")])
def test_accumulation_gives_the_whole_batchs_gradient(stage, rule):
    whole = gradient(stage, rule)
    assert whole.norm() > 0
    for parts in (3, 40):  # 40 leaves some parts with nothing but padding
        torch.testing.assert_close(gradient(stage, rule, parts), whole, atol=1e-5, rtol=1e-4)


def test_a_few_corrupted_samples_get_no_batchnorm_statistics_of_their_own():
    network, objective, _, _ = prepare("consistency", "adaptive")
    objective.verdict.clean[2:] = True
    sizes = []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    loss = objective.loss(network.train(), objective.batches(0, torch.Generator().manual_seed(0))[0])
    assert min(sizes) > objective.config.consistency.batch_size and loss.terms["loss_consistency"] > 0


def test_overflowing_steps_are_skipped_and_counted(monkeypatch):
    """A CPU has no loss scaler of its own, so the run gets one whose scale overflows at first."""
    scalers = []

    class Scaled(pipeline.Runtime):
        def __init__(self, config):
            super().__init__(config)
            self.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**127, backoff_factor=2.0**-50)
            scalers.append(self.accelerator.scaler)

    monkeypatch.setattr(pipeline, "Runtime", Scaled)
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
    )
    assert metrics_of(run)["stages"]["sieve"]["skipped_steps"] >= 1
    assert pipeline.Checkpoints(run / "checkpoints").newest().scaler["scale"] == scalers[0].get_scale() < 2.0**127


def test_bf16_trains_end_to_end_and_a_cpu_warns(capsys):
    seen = set()
    hook = torch.nn.modules.module.register_module_forward_hook(lambda module, inputs, output: seen.add(output.dtype))
    with hook:
        run = run_recipe("digits", *TINY, "--mixed_precision", "bf16")
    assert torch.bfloat16 in seen and metrics_of(run)["test_accuracy"] > 0.3
    assert "bf16 is many times slower" in capsys.readouterr().err
    run_recipe("digits", *TINY, "--mixed_precision", "fp16", "--method", "cores", "--out", "half")
    assert "fp16 is ignored" in capsys.readouterr().err


def test_stratified_batches_hold_the_classes_in_proportion():
    labels = torch.tensor([0] * 300 + [1] * 100)
    order = stratified(torch.arange(400), labels, torch.Generator().manual_seed(0))
    assert sorted(order.tolist()) == list(range(400))
    assert all(9 <= labels[batch].sum() <= 11 for batch in order.split(40))


def test_views_read_the_right_rows():
    _, objective, (rows,), _ = prepare("sieve", "paper")
    cpu = torch.device("cpu")
    owners = rows.index[:3].tolist()
    features = FeatureViews(torch.arange(100.0)[:, None], cpu, torch.arange(6.0).view(3, 2, 1), owners)
    assert torch.equal(features.weak(rows)[:, 0], 1.0 * rows.index)
    shifts = features.strong(rows)[:, 0] - rows.index
    assert (shifts[:3] // 2).tolist() == [0, 1, 2] and set(shifts[3:].tolist()) == set(range(6))
    images = np.arange(100, dtype=np.uint8).reshape(100, 1, 1, 1).repeat(8, 2).repeat(8, 3)
    pixels = PixelViews(images, objective.config.augment, cpu)
    assert torch.equal(pixels.weak(rows)[:, 0, 4, 4], rows.index / 255)
