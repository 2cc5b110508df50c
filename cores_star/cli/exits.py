"""Ending a command with a short message instead of a traceback."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cores_star.common.errors import CoresStarError, brief
from cores_star.common.stopping import Stopped, stopping_on_signals

_LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "remote process exited")
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc", "ALLOC_FAILED")
_LESS_MEMORY = (
    "Finished work is saved. Free some memory and continue, or start a new run with --accumulation 4, fewer "
    "--threads, or a smaller --data.image_size or --data.limit."
)


@contextmanager
def short_exits(how_to_continue: Callable[[], str] = lambda: "") -> Iterator[None]:
    with stopping_on_signals():
        try:
            yield
        except Stopped as stop:
            _exit(f"Stopped. {how_to_continue()}", 128 + stop.args[0])
        except (CoresStarError, MemoryError, OSError, RuntimeError) as error:
            if lack := _lack_of_memory(error):
                _exit(f"Error: out of memory ({brief(lack)}). {_LESS_MEMORY} {how_to_continue()}", 1)
            if isinstance(error, CoresStarError):
                _exit(f"Error: {error}", 1)
            if isinstance(error, OSError):
                _exit(f"Error: {error}. Check the path, its permissions and the free space. {how_to_continue()}", 1)
            if not any(sign in str(error) for sign in _LOST_PEER):
                raise
            _exit(f"Error: another process of this run has ended ({brief(error)}). {how_to_continue()}", 1)


def _lack_of_memory(error: BaseException | None) -> BaseException | None:
    """Among its causes too: a file that could not be read for that reason is not damaged."""
    while error and not isinstance(error, MemoryError):
        if isinstance(error, RuntimeError) and any(sign in str(error) for sign in _NO_MEMORY):
            break
        error = error.__cause__
    return error


def _exit(message: str, code: int) -> None:
    message = message.strip()
    # torchrun ends its own report with the first failure's entry here.
    if record := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        details = {"py_callstack": message, "timestamp": str(int(time.time()))}
        with suppress(OSError):
            Path(record).write_text(json.dumps({"message": {"message": message, "extraInfo": details}}))
    if os.environ.get("LOCAL_RANK", "0") != "0":
        time.sleep(3)  # if the first process fails too, it speaks and the launcher ends this one
    print(f"\n{message}", file=sys.stderr, flush=True)
    raise SystemExit(code) from None
