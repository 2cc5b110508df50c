"""Short real runs on the digits that prove a machine's device, precisions and processes."""

import contextlib
import io
import platform
import signal
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from augment import DRAWS_PER_IMAGE, Strong, Weak
from cores_star.common.console import say
from cores_star.common.errors import brief
from cores_star.common.stopping import Stopped, request_stop, stopping_on_signals
from cores_star.data.sources.digits import load_digits
from cores_star.engine.objective import Objective
from cores_star.engine.runtime import Runtime, open_runtime, why_not_captured
from cores_star.engine.step import Step
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.additions.rescoring import Rescored
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import Consistency
from cores_star.methods.from_scratch import sieve_of
from cores_star.methods.registry import METHODS, register_method
from cores_star.methods.two_stages import Result, star
from cores_star.models.classifier import load_model
from cores_star.models.pooling import blocks_of
from cores_star.run.pipeline import run
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config
from cores_star.settings.flat import Settings

_DIGITS = {"data.name": "digits", "noise.kind": "instance", "augment.flip": False, "augment.padding": 0.125}
_SHORT = {"preset": "fast", "model.width": 16, "sieve.epochs": 3, "consistency.epochs": 3, "data.limit": 800}
_TINY = {"sieve.epochs": 1, "consistency.epochs": 1, "data.limit": 120}
_LEAST_ACCURACY, _LEAST_F1 = 0.7, 0.7
_STOP_AT_PASS = 90
_MOST_CAPTURE_GAP = 0.05  # of the way that the weights have moved; a GPU's kernels are not deterministic
_ROUNDING = 0.02  # a barely trained model has near ties, which another batch size may break another way

Check = tuple[bool | None, str]
"""Whether the check passed, or None if it does not apply; and what was measured."""


@dataclass(frozen=True)
class _Bench:
    runtime: Runtime
    folder: Path

    def train(self, name: str, flags: Settings, method: Callable[[Session], Result] = star) -> dict[str, Any]:
        register_method("selftest", method)
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                config = resolve_run(_DIGITS, flags | {"method": "selftest"}, None, self.folder / name, True)
                return run(config, self.folder / name, resume=True)[1]
        finally:
            del METHODS["selftest"]


def selftest() -> list[str]:
    """Prints the report, and returns the names of the checks that failed."""
    checks: dict[str, Callable[[_Bench], Check]] = {
        "processes": _processes,
        "augmentation": _augmentation,
        **{
            name: partial(_stages, precision=flag)
            for name, flag in (("fp32", "no"), ("fp16", "fp16"), ("bf16", "bf16"))
        },
        "resume": _resume,
        "ResNet-34": _resnet,
        "backbone": _backbone,
        "step": _step,
        "captured": _captured,
    }
    failed = []
    with open_runtime(Config()) as runtime, _shared_folder(runtime) as folder:
        say(_machine(runtime))
        for name, check in checks.items():
            try:
                passed, measured = check(_Bench(runtime, folder))
            except Exception as error:
                passed, measured = False, f"{type(error).__name__}: {brief(error)}"
            if passed is not None and not (passed := runtime.everywhere(passed)):
                failed.append(name)
            say(f"{ {True: 'ok', False: 'FAILED', None: 'skipped'}[passed]:<9}{name:<14}{measured}")
    return failed


@contextlib.contextmanager
def _shared_folder(runtime: Runtime) -> Iterator[Path]:
    """Nodes are likelier to share the working folder than the temporary one."""
    parent = Path.cwd() if runtime.world_size > 1 else None
    with contextlib.ExitStack() as stack:
        yield Path(runtime.on_main(lambda: stack.enter_context(tempfile.TemporaryDirectory(dir=parent))))
        runtime.accelerator.wait_for_everyone()


def _machine(runtime: Runtime) -> str:
    device = runtime.device
    name = f"{torch.cuda.get_device_name(device)}, CUDA {torch.version.cuda}" if device.type == "cuda" else device.type
    libraries = ", ".join(f"{name} {version(name)}" for name in ("cores-star", "torch", "accelerate", "kornia"))
    return (
        f"{libraries}\nPython {platform.python_version()} on {platform.platform()}\n"
        f"Device {name}; {runtime.world_size} x {torch.get_num_threads()} threads\n"
    )


def _processes(bench: _Bench) -> Check:
    runtime = bench.runtime
    heard = runtime.total((torch.arange(runtime.world_size) == runtime.rank).float().to(runtime.device))
    return bool((heard == 1).all()), f"{int(heard.sum())} of {runtime.world_size} answered"


def _augmentation(bench: _Bench) -> Check:
    generator = torch.Generator().manual_seed(0)
    coarse = torch.randint(256, (512, 3, 8, 8), generator=generator, dtype=torch.uint8)
    images = nn.functional.interpolate(coarse, 64, mode="bilinear").contiguous()
    draws = torch.rand(len(images), DRAWS_PER_IMAGE, generator=generator)
    views: list[Callable[..., Tensor]] = [Weak(), Strong(), Strong(policy="randaugment")]
    gaps = [
        view(images.to(bench.runtime.device), draws=draws).cpu().int() - view(images, draws=draws) for view in views
    ]
    # Rounding may move a warped pixel to its neighbour.
    share = max(float((gap.abs() > 2).float().mean()) for gap in gaps)
    return share < 0.01 and not gaps[0].any(), f"{share:.2%} of the pixels differ from the CPU's"


def _stages(bench: _Bench, precision: str) -> Check:
    device = bench.runtime.device
    if precision == "fp16" and device.type == "cpu":
        return None, "a CPU runs it as fp32"
    if precision == "bf16" and device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False):
        return None, "this GPU lacks it"
    agreed = []

    def method(session: Session) -> Result:
        result = star(session)
        weights = _weights(session.network)
        agreed.append(torch.equal(session.runtime.share(weights.clone()), weights))
        return result

    metrics = bench.train(precision, _SHORT | {"mixed_precision": precision}, method)
    accuracy, f1 = metrics["test_accuracy"], metrics["detection"]["f1"]
    measured = f"both stages: accuracy {accuracy:.1%}, wrong-label F1 {f1:.2f}"
    passed = accuracy > _LEAST_ACCURACY and f1 > _LEAST_F1 and all(agreed)
    return passed, measured + ("" if all(agreed) else "; the processes' weights differ")


def _resume(bench: _Bench) -> Check:
    def stopped(session: Session) -> Result:
        passes = count()

        def stop(network: nn.Module, inputs: object) -> None:
            if network.training and next(passes) == _STOP_AT_PASS:
                request_stop(signal.SIGTERM)

        session.network.register_forward_pre_hook(stop)
        return star(session)

    flags = _SHORT | {"mixed_precision": "no"}
    with stopping_on_signals(), contextlib.suppress(Stopped):
        bench.train("resumed", flags, stopped)
        return False, "the run did not stop"
    accuracies = [bench.train(name, flags)["test_accuracy"] for name in ("resumed", "no")]
    first, second = (load_model(bench.folder / name).state_dict() for name in ("resumed", "no"))
    equal = all(torch.equal(first[name], second[name]) for name in first)
    if equal or bench.runtime.device.type == "cpu":
        return equal, f"stopped within an epoch; the weights {'are equal' if equal else 'differ'}"
    measured = "accuracy {:.1%} against {:.1%}; a GPU's kernels are not deterministic".format(*accuracies)
    return accuracies[0] > _LEAST_ACCURACY, measured


def _resnet(bench: _Bench) -> Check:
    return _learns(bench, "resnet", _TINY | {"preset": "full", "model.name": "resnet34", "data.limit": 48})


def _learns(bench: _Bench, name: str, flags: Settings) -> Check:
    """Whether training reaches the first layer that it should, and the saved model is the one that was scored."""
    moved = []

    def method(session: Session) -> Result:
        classifier = session.inputs.classifier
        layer = blocks_of(classifier.backbone)[-1] if session.plan.model.frozen else classifier.network
        first = next(layer.parameters())
        before = first.detach().clone()
        # Looked at while it trains, since fine-tuning that does not pay is undone.
        with layer.register_forward_hook(lambda *_: moved.append(not torch.equal(first, before))):
            return star(session)

    logged = bench.train(name, flags, method)["test_accuracy"]
    test, device = load_digits().held_out, bench.runtime.device
    assert test is not None
    with torch.no_grad():
        logits = load_model(bench.folder / name).to(device)(torch.from_numpy(test.images[:]).to(device))
    saved = float((logits.argmax(1).cpu().numpy() == test.labels).mean())
    measured = f"the first layer {'learnt' if any(moved) else 'did not move'}; saved {saved:.1%}, logged {logged:.1%}"
    return any(moved) and abs(saved - logged) <= _ROUNDING, measured


def _backbone(bench: _Bench) -> Check:
    if not (find_spec("timm") and find_spec("transformers")):
        return None, "the pretrained extra is not installed"
    import timm

    home = bench.folder / "untrained"
    bench.runtime.on_main(lambda: timm.models.save_for_hf(timm.create_model("test_vit"), home, safe_serialization=True))
    flags = {"preset": "pretrained", "model.name": str(home), "model.input_size": 32, "model.fine_tune": True}
    flags |= {"model.thawed_blocks": 1}
    return _learns(bench, "backbone", _TINY | flags)


def _step(bench: _Bench) -> Check:
    """Whether a captured step trains as an eager one does, with each optimiser, and never waits for the device."""
    if bench.runtime.device.type != "cuda":
        return None, "only CUDA captures steps and reports its waits"
    gaps, waits = [], []

    def method(session: Session) -> Result:
        scores = np.arange(len(session.labels), dtype=np.float32) % 2
        halves, start = LabelPosterior.from_scores(session.data.labels, scores, 0.0), _weights(session.network)
        for stage in (sieve_of, lambda session: Consistency(session, Rescored(session, halves), None)):
            (eager, _), (captured, waited) = (_stepped(session, stage, capture) for capture in (False, True))
            gaps.append(float((captured - eager).norm() / (eager - start).norm()))
            waits.append(waited)
        return star(session)

    for kind in ("muon", "sgd", "adamw"):
        flags = {
            "preset": "fast",
            "data.limit": 320,
            "mixed_precision": "no",
            "sieve.epochs": 2,
            "consistency.epochs": 2,
        }
        for stage in ("sieve", "consistency"):
            own = {"optimiser.kind": kind, "optimiser.learning_rate": 1e-4, "batch_size": 32}
            flags |= {f"{stage}.{name}": value for name, value in own.items()}
        bench.train(kind, flags, method)
    measured = f"captured steps end {max(gaps):.2%} from eager ones, and wait for the device {sum(waits)} times"
    return max(gaps) < _MOST_CAPTURE_GAP and not any(waits), measured


def _captured(bench: _Bench) -> Check:
    if reason := why_not_captured(Config()):
        return None, reason
    metrics = bench.train("captured", _SHORT | {"capture": True})
    return metrics["test_accuracy"] > _LEAST_ACCURACY, f"both stages: accuracy {metrics['test_accuracy']:.1%}"


def _weights(network: nn.Module) -> Tensor:
    return torch.cat([part.detach().flatten() for part in network.parameters()])


def _stepped(session: Session, stage: Callable[[Session], Objective], capture: bool) -> tuple[Tensor, int]:
    """The weights after two epochs, and how often the second waited. The network is left as it was."""
    network, objective = session.network.train(), stage(session)
    before = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    groups, plan = session.inputs.parameter_groups(network), replace(session.plan, capture=capture)
    step = Step(network, groups, objective, plan, session.runtime)
    first, second = (objective.begin_epoch(number, torch.Generator().manual_seed(number)) for number in (0, 1))
    for take_step in step.through(first):
        take_step()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for take_step in step.through(second):
                take_step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    weights = _weights(network)
    network.load_state_dict(before)
    return weights, sum("called a synchronizing" in str(warning.message) for warning in caught)
