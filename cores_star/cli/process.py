"""Settings of the whole process, which only a command line may change."""

import atexit
import ctypes
import os
import platform
import re
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_PR_SET_PDEATHSIG = 1
_RELAY_SECONDS = 1
_LAUNCHER = re.compile(r"accelerate(\.exe)?[ -]launch|accelerate\.commands\.launch")


def tune_process() -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")  # what a Mac's GPU lacks runs on its CPU
    # glibc hands large blocks back to the kernel after every step, and faults them in again in the next.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**25)
        libc.mallopt(trim_threshold, 2**29)


def stop_with_launcher() -> None:
    """Not every release of `accelerate launch` passes SIGTERM on, and a worker would be left running unseen."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def leave_process_group() -> None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def without_the_launchers_traceback() -> Iterator[None]:
    """`accelerate launch` answers its one worker's failure with a traceback, which buries the worker's message.

    It has no other work than to wait, so a worker that has said what is wrong ends it, as the last thing that it does.
    """
    try:
        yield
    except SystemExit as stop:
        if stop.code and "ACCELERATE_MIXED_PRECISION" in os.environ and "RANK" not in os.environ:
            atexit.register(_end_launcher)
        raise


def _end_launcher() -> None:
    import psutil

    with suppress(psutil.Error):
        parent = psutil.Process(os.getppid())
        words = parent.cmdline()
        if (
            _LAUNCHER.search(" ".join(words[:4]))
            and "python" in words[0].lower()
            and not {"-q", "--quiet"} & set(words)
        ):
            # It relays this process's stderr, and drops the piece that it holds when the signal comes.
            deadline = time.monotonic() + _RELAY_SECONDS
            while parent.status() != psutil.STATUS_SLEEPING and time.monotonic() < deadline:
                time.sleep(0.01)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # its end is signalled to this process in turn
            parent.terminate()
