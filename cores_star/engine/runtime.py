"""The processes, device, threads and precision of a run, through Accelerate."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import (
    GradientAccumulationPlugin,
    InitProcessGroupKwargs,
    broadcast,
    broadcast_object_list,
)
from torch import Tensor
from torch._utils import _flatten_dense_tensors, _unflatten_dense_tensors

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.common.seeds import derive_seed
from cores_star.common.threads import default_threads
from cores_star.settings.config import Config


def has_gpu() -> bool:
    forced_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes")
    if forced_cpu or not torch.accelerator.is_available():
        return False
    # Processes cannot form a group on a Mac's GPU, but can on its CPU.
    return not (torch.backends.mps.is_available() and process_count() > 1)


def has_cuda() -> bool:
    return has_gpu() and torch.cuda.is_available()


def has_bf16() -> bool:
    if has_gpu():
        return has_cuda() and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def choose_precision(config: Config) -> str:
    if config.mixed_precision is not None:
        return config.mixed_precision
    # A lone head is too little work to gain, and a user's network may not bear less precision.
    if config.preset in (None, "paper") or config.model.kind in ("frozen", "custom"):
        return "no"
    return "bf16" if has_bf16() else "fp16" if has_cuda() else "no"


def why_not_captured(config: Config) -> str | None:
    if not has_cuda():
        return "it needs a CUDA GPU"
    if choose_precision(config) == "fp16":
        return "with fp16, every step waits for the loss scaler"
    return "--sync_batchnorm puts collectives inside the step" if config.sync_batchnorm else None


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1)


class Runtime:
    def __init__(self, config: Config) -> None:
        on_cpu = not has_gpu()
        precision = choose_precision(config)
        launched = _check_launch(on_cpu)
        self.accelerator = Accelerator(
            cpu=on_cpu,
            mixed_precision=precision,
            # The loop accumulates by itself, because it normalises by a count known only afterwards.
            gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=1),
            kwargs_handlers=[
                # The others wait while the main process audits millions of images, or a node fills its cache.
                InitProcessGroupKwargs(backend=None, timeout=timedelta(hours=12)),
            ],
        )
        self.device: torch.device = torch.device("cpu") if on_cpu else self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.world_size: int = self.accelerator.num_processes
        if self.world_size != launched:
            raise _unconnected(launched)
        torch.set_num_threads(config.threads or default_threads())
        if config.capture and (reason := why_not_captured(config)):
            warn(f"--capture is ignored: {reason}.")
        if on_cpu:
            _warn_about_cpu_settings(precision, config.sync_batchnorm and self.world_size > 1)
        else:
            torch.backends.cudnn.benchmark = True

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def seed(self, *parts: object) -> None:
        """This process's own random stream. torch.manual_seed is too slow for every step."""
        seed = derive_seed(*parts, self.rank)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def everywhere(self, holds: bool) -> bool:
        return int(self.total(torch.tensor(float(holds), device=self.device))) == self.world_size

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all processes."""
        return self.accelerator.reduce(tensor, "sum") if self.world_size > 1 else tensor

    def share(self, tensor: Tensor) -> Tensor:
        """The main process's values, for results whose rounding may differ between machines."""
        return broadcast(tensor) if self.world_size > 1 else tensor

    def total_all(self, tensors: list[Tensor]) -> None:
        """In place."""
        self._exchange(tensors, self.total)

    def share_all(self, tensors: list[Tensor]) -> None:
        """In place."""
        self._exchange(tensors, self.share)

    def _exchange(self, tensors: list[Tensor], collective: Callable[[Tensor], Tensor]) -> None:
        """Each collective costs a wait for all processes, so the tensors of one type go in one."""
        for kind in dict.fromkeys(tensor.dtype for tensor in tensors) if self.world_size > 1 else ():
            alike = [tensor for tensor in tensors if tensor.dtype == kind]
            torch._foreach_copy_(alike, _unflatten_dense_tensors(collective(_flatten_dense_tensors(alike)), alike))

    def on_main[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` in the main process alone. Every process gets its result or its error."""
        if self.world_size == 1:
            return work()
        outcome: list = [None]
        if self.is_main:
            try:
                outcome = [work()]
            except (CoresStarError, OSError, MemoryError) as error:
                outcome = [error]
        (result,) = broadcast_object_list(outcome)
        if isinstance(result, Exception):
            raise result
        return result


@contextmanager
def open_runtime(config: Config) -> Iterator[Runtime]:
    """A runtime of the run's own. On leaving, the caller has its Accelerate state, threads and random state back."""
    states = [kind._shared_state for kind in (PartialState, AcceleratorState, GradientState)]
    saved, environment = [dict(state) for state in states], dict(os.environ)
    threads, benchmark = torch.get_num_threads(), torch.backends.cudnn.benchmark
    for state in states[1:]:  # Accelerate allows one precision per process otherwise
        state.clear()
    try:
        runtime = Runtime(config)
        with torch.random.fork_rng([runtime.device] if runtime.device.type == "cuda" else []):
            yield runtime
    finally:
        for state, content in zip(states, saved, strict=True):
            state.clear()
            state.update(content)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark = benchmark


@contextmanager
def on_its_own() -> Iterator[tuple[int, int]]:
    """A launched process works alone, on its own GPU and its share of the cores. Gives its rank, and their number."""
    place = {name: os.environ.pop(name) for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE") if name in os.environ}
    try:
        if "LOCAL_RANK" in place and has_cuda():
            torch.cuda.set_device(int(place["LOCAL_RANK"]))
        yield int(place.get("RANK") or 0), int(place.get("WORLD_SIZE") or 1)
    finally:
        os.environ.update(place)


def _check_launch(on_cpu: bool) -> int:
    """The number of processes that the launcher started."""
    launched = process_count()
    if launched > 1 and not all(name in os.environ for name in ("RANK", "MASTER_ADDR", "MASTER_PORT")):
        raise _unconnected(launched)
    if on_cpu and platform.system() == "Linux" and os.environ.get("LOCAL_WORLD_SIZE") == str(launched):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # the host's name need not resolve
    return launched


def _unconnected(launched: int) -> CoresStarError:
    return CoresStarError(
        f"WORLD_SIZE is {launched}, but the processes cannot form a group and would overwrite each other's files. "
        f"Launch with torchrun --nproc_per_node {launched} or accelerate launch, or unset WORLD_SIZE."
    )


def _warn_about_cpu_settings(precision: str, sync_batchnorm: bool) -> None:
    if precision == "fp16":
        warn("fp16 is ignored on a CPU: this run uses fp32.")
    if precision == "bf16" and not torch.cpu._is_avx512_bf16_supported():
        warn("bf16 is many times slower than fp32 on a CPU without native support for it.")
    if sync_batchnorm:
        warn("--sync_batchnorm is ignored on a CPU: PyTorch offers it on GPUs only.")
