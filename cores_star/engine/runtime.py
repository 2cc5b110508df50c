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
    DistributedDataParallelKwargs,
    GradientAccumulationPlugin,
    InitProcessGroupKwargs,
    broadcast,
    broadcast_object_list,
)
from torch import Tensor

from cores_star.common.console import warn
from cores_star.common.errors import CoresStarError
from cores_star.common.seeds import derive_seed
from cores_star.common.threads import default_threads
from cores_star.settings.choices import FAST_NETWORKS, NETWORKS
from cores_star.settings.config import Config


def has_gpu() -> bool:
    forced_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true", "yes")
    if forced_cpu or not torch.accelerator.is_available():
        return False
    # Processes cannot form a group on a Mac's GPU, but can on its CPU.
    return not (torch.backends.mps.is_available() and int(os.environ.get("WORLD_SIZE") or 1) > 1)


def choose_precision(config: Config) -> str:
    if config.mixed_precision is not None:
        return config.mixed_precision
    if (config.preset == "full" or config.model.fine_tune) and has_gpu() and torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    # Only where it has been measured to pay: these networks spend their time in convolutions.
    if config.model.name in FAST_NETWORKS and config.preset not in (None, "paper") and not has_gpu():
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
    return "no"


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
                DistributedDataParallelKwargs(
                    broadcast_buffers=False, find_unused_parameters=config.model.name not in NETWORKS
                ),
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

    def share_all(self, tensors: list[Tensor]) -> None:
        """In place, the main process's values."""
        for tensor in tensors if self.world_size > 1 else ():
            tensor.copy_(self.share(tensor.contiguous()))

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


def _check_launch(on_cpu: bool) -> int:
    """The number of processes that the launcher started."""
    launched = int(os.environ.get("WORLD_SIZE") or 1)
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
