"""A whole training step against the bare step, where its time goes, and what options gain."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.sessions import bare_session
from benchmarks.timing import interleaved_medians, start_runtime
from cores_star.data.sources.in_memory import from_memory
from cores_star.engine.inputs import Inputs
from cores_star.engine.objective import Objective
from cores_star.engine.optimisers import ParameterGroup, build_optimiser
from cores_star.engine.runtime import Runtime
from cores_star.engine.step import Step
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.rescoring import Rescored
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency
from cores_star.methods.from_scratch import sieve_of
from cores_star.models.building import build_classifier
from cores_star.models.toom_cook import SmallMapConvolution
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.config import Preset
from cores_star.settings.plan import OptimiserPlan

_MATRIX_SIDE, _STEPS = 2048, 16
_OPTIMISER = OptimiserPlan(learning_rate=0.1, weight_decay=0.0)
_OPERATION_GROUPS = {
    "convolution": "convolutions",
    "batch_norm": "BatchNorm",
    "pool": "pooling",
    "mm": "matrix products",
}

Work = Callable[[], object]


def _optimiser(network: nn.Module) -> torch.optim.Optimizer:
    return build_optimiser([ParameterGroup([part for part in network.parameters() if part.requires_grad])], _OPTIMISER)


def bare_step(
    network: nn.Module, optimiser: torch.optim.Optimizer, trained: Tensor, targets: Tensor | None = None
) -> Work:
    """Forward, backward and optimiser step on ready tensors. `targets` get a forward pass only, as weak views do."""
    labels = torch.zeros(len(trained), dtype=torch.long, device=trained.device)

    def step() -> None:
        optimiser.zero_grad()
        if targets is not None:
            with torch.no_grad():
                network(targets)
        F.cross_entropy(network(trained), labels).backward()
        optimiser.step()

    return step


def _compare(session: Session, objective: Objective, repeats: int) -> None:
    network: Any = copy.deepcopy(session.network)
    runtime = session.runtime
    epoch = objective.begin_epoch(objective.epochs - 1, torch.Generator().manual_seed(0))
    batches = epoch.batches[:_STEPS]
    ready = [network.preprocess(torch.rand(rows.total, 3, 32, 32, device=runtime.device)) for rows in batches[0]]
    body = copy.deepcopy(network.body)
    weak = ready[1] if isinstance(objective, Consistency) else None
    bare = bare_step(body, _optimiser(body), torch.cat(ready), weak)
    step = Step(network, session.inputs.parameter_groups(network), objective, session.plan, runtime)

    def whole() -> None:
        for take_step in step.through(replace(epoch, batches=batches)):
            take_step()

    groups = interleaved_medians({"whole": whole, "bare": lambda: [bare() for _ in range(_STEPS)]}, repeats)
    seconds = {name: time / _STEPS for name, time in groups.items()}
    times = f"{1000 * seconds['whole']:.0f} against {1000 * seconds['bare']:.0f} ms"
    print(f"{objective.name}: {seconds['bare'] / seconds['whole']:.0%} of the bare step's throughput ({times})")
    print(f"  {_profile(whole, runtime.device.type != 'cpu')}")


def _profile(step: Work, on_gpu: bool) -> str:
    with torch.profiler.profile() as profiler:
        step()
    times: Counter[str] = Counter()
    for event in profiler.key_averages():
        group = next((name for word, name in _OPERATION_GROUPS.items() if word in event.key), "all else")
        times[group] += event.self_device_time_total if on_gpu else event.self_cpu_time_total
    return ", ".join(f"{group} {time / times.total():.0%}" for group, time in times.most_common())


class _Autocast(nn.Sequential):
    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            return super().forward(images).float()


def _options(network: Any, runtime: Runtime, repeats: int, with_compile: bool) -> None:
    images = network.preprocess(torch.rand(256, 3, 32, 32, device=runtime.device))

    def variant(change: Callable[[Any], nn.Module] = lambda body: body, inputs: Tensor = images) -> Work:
        body = change(copy.deepcopy(network.body))
        return bare_step(body, _optimiser(body), inputs)

    plain = copy.deepcopy(network.body)
    rivals = {
        "as shipped": variant(),
        "direct convolutions": variant(_direct),
        "direct, channels first": variant(
            lambda body: _direct(body).to(memory_format=torch.contiguous_format), images.contiguous()
        ),
        "bf16": variant(_Autocast),
        "SGD": bare_step(plain, torch.optim.SGD(plain.parameters(), 0.01, 0.9), images),
    } | ({"torch.compile": variant(cast(Any, torch.compile))} if with_compile else {})
    square = torch.rand(_MATRIX_SIDE, _MATRIX_SIDE, device=runtime.device)
    seconds = interleaved_medians(rivals | {"product": lambda: square @ square}, repeats)
    peak, shipped = 2 * _MATRIX_SIDE**3 / seconds.pop("product") / 1e9, seconds["as shipped"]
    print("Throughput:", ", ".join(f"{name} {shipped / time:.2f}" for name, time in seconds.items()))
    with FlopCounterMode(display=False) as counter:
        rivals["direct convolutions"]()
    rate = counter.get_total_flops() / shipped / 1e9
    print(f"Counted as direct convolutions, {rate:.0f} GFLOPS; a large matrix product runs at {peak:.0f}.")


def _direct(body: nn.Module) -> nn.Module:
    for layer in body.modules():
        if isinstance(layer, SmallMapConvolution):
            layer.forward = partial(nn.Conv2d.forward, layer)  # type: ignore[method-assign]
    return body


def main(
    preset: Preset = "standard",
    repeats: int = 7,
    with_compile: bool = False,
    images: int = 50_000,
) -> None:
    runtime, flags = start_runtime(), {"preset": preset, "mixed_precision": "no"}
    plan = make_plan(resolve_run({"data.name": "arrays"}, flags, None, None, False), images, 10)
    random = np.random.default_rng(0)
    data = from_memory(random.integers(0, 256, (images, 3, 32, 32), np.uint8), np.arange(images) % 10, None, None)
    classifier = build_classifier(plan, data, "sieve").to(runtime.device)
    scores = random.random(images, np.float32)
    others = {"alternatives": (data.labels[:, None] + 1) % 10, "probabilities": scores[:, None]}
    posterior = LabelPosterior.from_scores(data.labels, scores, 0.6, **others)
    inputs = Inputs(classifier=classifier, images=data.images, plan=plan, runtime=runtime, fresh_weights=dict)
    with bare_session(data, inputs) as session:
        for objective in (sieve_of(session), Consistency(session, Rescored(session, posterior), None)):
            _compare(session, objective, repeats)
    _options(classifier.network, runtime, repeats, with_compile)


if __name__ == "__main__":
    tyro.cli(main)
