"""Ctrl-C and SIGTERM. They stop a command at once, except during training steps, which save their work first."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 2  # a launcher passes on the signal that its workers already got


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
        if not _request.deferring:
            raise Stopped(number)
    elif number == signal.SIGINT and time.monotonic() - _request.time > _ECHO_SECONDS:
        raise Stopped(number)


def requested_stop() -> int:
    """The signal's number, or 0."""
    return _request.number


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    previous = [signal.signal(number, request_stop) for number in _SIGNALS]
    try:
        yield
    finally:
        _request.number = 0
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
