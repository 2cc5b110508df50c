"""Ctrl-C and SIGTERM. They stop a command at once, except during training steps, which save their work first."""

import signal
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 2  # a launcher passes on the signal that its workers already got
_THREAD_MODULES = ("threading", "queue", "concurrent.futures._base", "concurrent.futures.thread")


class Stopped(BaseException):
    """Its argument is the signal's number."""


@dataclass
class _Request:
    deferring: bool = False
    number: int = 0
    time: float = 0.0


_request = _Request()


def request_stop(number: int, frame: FrameType | None = None) -> None:
    if not _request.number:
        _request.number, _request.time = number, time.monotonic()
        if _request.deferring:
            return
        if not _is_among_threads(frame):
            raise Stopped(number)
        sys.setprofile(_stop_at_next_call)
    elif number == signal.SIGINT and time.monotonic() - _request.time > _ECHO_SECONDS:
        raise Stopped(number)


def _is_among_threads(frame: FrameType | None) -> bool:
    """An exception there can leave a lock held or a wake-up lost, and the clean-up would wait for a thread for ever."""
    return any(caller.f_globals.get("__name__") in _THREAD_MODULES for caller, _ in traceback.walk_stack(frame))


def _stop_at_next_call(frame: FrameType, event: str, value: object) -> None:
    """A profile hook. Python removes it once it raises."""
    if event == "call" and not _is_among_threads(frame):
        raise Stopped(_request.number)


def requested_stop() -> int:
    """The signal's number, or 0."""
    return _request.number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    def stop_again(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what a finaliser raises."""
        if lost.exc_type is Stopped:
            sys.setprofile(_stop_at_next_call)
        else:
            report(lost)

    report, sys.unraisablehook = sys.unraisablehook, stop_again
    previous = [signal.signal(number, request_stop) for number in _SIGNALS]
    try:
        yield
    finally:
        _request.number, sys.unraisablehook = 0, report
        for number, handler in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, handler)


@contextmanager
def deferring_stops() -> Iterator[None]:
    _request.deferring = True
    try:
        yield
    finally:
        _request.deferring = False
    if _request.number:
        raise Stopped(_request.number)
