"""A signal can arrive at any line, and must end the command from each."""

import signal
import weakref
from pathlib import Path

import pytest
from helpers import finish, start

from cores_star.common.stopping import Stopped, stopping_on_signals

# A process of its own, because the failure is a deadlock.
SIGNAL_AT_EVERY_LINE = """
import itertools, signal, sys, time
from contextlib import closing
from pathlib import Path
from cores_star.common.stopping import Stopped, stopping_on_signals
from cores_star.common.threads import in_parallel
from cores_star.engine.board import Board

def log():
    with closing(Board(Path("log"), 0)) as board:
        board.epoch({"stage": "sieve", "loss": 2.0}, 1)  # a curve is written once it has moved
        time.sleep(0.002)  # until its thread waits for work
        traced(lambda: board.epoch({"stage": "sieve", "loss": 1.0}, 2))

def decode():
    traced(lambda: [*in_parallel(time.sleep, [0.001] * 2, 2)])

def traced(work):
    sys.settrace(count_line)
    work()
    sys.settrace(None)

def count_line(frame, event, value):
    if frame.f_globals["__name__"].startswith(("threading", "queue", "concurrent")):
        if next(lines) == chosen:
            sys.settrace(None)
            signal.raise_signal(signal.SIGTERM)
        return count_line

for work in log, decode:
    for chosen in itertools.count():
        lines = itertools.count()
        try:
            with stopping_on_signals():
                work()
        except Stopped:
            continue
        assert next(lines) <= chosen, "a signal was ignored"
        print(chosen)
        break
"""


def test_a_signal_amid_the_work_with_other_threads_leaves_none_waiting():
    Path("signalled.py").write_text(SIGNAL_AT_EVERY_LINE)
    process = start("signalled.py")
    output = finish(process, timeout=120)
    assert process.returncode == 0, output
    assert [int(stops) > 20 for stops in output.split()] == [True, True]


def test_a_signal_in_a_finaliser_is_not_lost(capsys):
    with pytest.raises(Stopped), stopping_on_signals():
        weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)
        Path("went-on").touch()
    assert not Path("went-on").exists() and not capsys.readouterr().err
