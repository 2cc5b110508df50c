"""Settings of the whole process, which only a command line may change."""

import ctypes
import os
import platform
import signal
import sys

_PR_SET_PDEATHSIG = 1


def tune_process() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what a Mac's GPU lacks runs on its CPU
    # OpenMP's idle threads spin for long, and beside another busy process they starve the one that has the work.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    # glibc hands large blocks back to the kernel after every step, and faults them in again in the next.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)  # the most that older releases take
        libc.mallopt(mmap_threshold, 2**27)  # room for a batch of `fastresnet`'s first maps
        libc.mallopt(trim_threshold, 2**29)


def stop_with_launcher() -> None:
    """Not every release of `accelerate launch` passes SIGTERM on, and a worker would be left running unseen."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def leave_process_group() -> None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
