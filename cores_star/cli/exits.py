"""Ending a command with a short message instead of a traceback."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from cores_star.common.errors import CoresStarError, brief

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LOST_PEER = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "remote process exited")


class _Stopped(BaseException):
    pass


def _stop(number: int, frame: FrameType | None) -> None:
    for other in _SIGNALS:
        signal.signal(other, signal.SIG_IGN)  # a launcher passes on the signal that its workers already got
    raise _Stopped(number)


@contextmanager
def short_exits(how_to_continue: Callable[[], str] = lambda: "") -> Iterator[None]:
    previous = [signal.signal(number, _stop) for number in _SIGNALS]
    try:
        yield
    except _Stopped as stop:
        _exit(f"Stopped. {how_to_continue()}", 128 + stop.args[0])
    except CoresStarError as error:
        _exit(f"Error: {error}", 1)
    except OSError as error:
        _exit(f"Error: {error}. Check the path, its permissions and the free space. {how_to_continue()}", 1)
    except RuntimeError as error:
        if not any(sign in str(error) for sign in _LOST_PEER):
            raise
        _exit(f"Error: another process of this run has ended ({brief(error)}). {how_to_continue()}", 1)
    finally:
        for number, handler in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


def _exit(message: str, code: int) -> None:
    if os.environ.get("LOCAL_RANK", "0") != "0":
        time.sleep(3)  # if the first process fails too, it speaks and the launcher ends this one
    print(f"\n{message.strip()}", file=sys.stderr, flush=True)
    raise SystemExit(code) from None
