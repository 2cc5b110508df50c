"""Real launches, as users type them."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT, TINY, finish, metrics_of, start
from joblib import cpu_count

from cores_star.common import console

ACCELERATE = ("-m", "accelerate.commands.launch")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a worker that its launcher has ended")
def test_sigterm_to_the_launcher_prints_a_command_that_finishes_the_run():
    flags = [flag for flag in TINY if flag not in ("--threads", 1)]
    process = start(*ACCELERATE, ROOT / "recipes/digits_star.py", *flags, "--consistency.epochs", 12)
    deadline = time.monotonic() + 180
    while not list(Path().glob("runs/*/split.npz")) and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
    process.send_signal(signal.SIGTERM)
    output = finish(process)
    assert "Preset fast" in output and f"1 x {cpu_count(only_physical_cores=True)} threads" in output
    assert "measured noise" in output and "Traceback" not in output

    command = shlex.split(output.partition("Continue with:")[2])
    assert command[:2] == ["accelerate", "launch"], output
    process = start(*ACCELERATE, *command[2:])
    output = finish(process)
    assert process.returncode == 0 and "Resuming after epoch" in output and "Test accuracy" in output, output
    assert metrics_of(next(Path("runs").iterdir()))["stages"]["consistency"]["epochs"] == 12


@pytest.mark.parametrize("quiet", [(), ("--quiet",)])
def test_an_error_reaches_the_user_and_the_launcher_ends_by_itself(quiet):
    process = start(*ACCELERATE, *quiet, ROOT / "recipes/digits_star.py", "--sieve.epochs", 0)
    output = finish(process)
    assert process.returncode == 1 and "Error: --sieve.epochs must be" in output
    assert not quiet or output.strip().splitlines()[-1].startswith("Error: ")


def test_a_terminal_gets_a_bar_though_the_launcher_takes_stderr():
    termios = pytest.importorskip("termios")
    script = "import time; from cores_star.common.console import progress\n"
    script += "for _ in progress(range(2), 'Decoding', 2, 'image'): time.sleep(0.4)"
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    subprocess.run([sys.executable, "-c", script], stdout=terminal, stderr=subprocess.PIPE, check=True)
    os.write(terminal, b"end")
    assert b"Decoding:  50%" in os.read(screen, 4096)


def test_a_log_gives_the_right_time_left_for_work_that_comes_in_batches(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: clock.now))
    for image in console.progress(range(100), "Embedding", 100, "image"):
        clock.now += 20 * (image % 25 == 0)
    assert capsys.readouterr().out.splitlines()[:2] == ["Embedding: 1%", "Embedding: 26%, 00:59 left"]


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
def test_the_slurm_script_saves_and_requeues_before_the_time_limit():
    scontrol = Path("bin/scontrol").absolute()
    scontrol.parent.mkdir()
    scontrol.write_text('#!/bin/sh\necho "scontrol $*"\n')
    scontrol.chmod(0o755)
    path = os.pathsep.join([str(scontrol.parent), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", ROOT / "docs/slurm.sbatch", ROOT / "recipes/digits_star.py", *TINY, "--consistency.epochs", 900]
    job = subprocess.Popen(
        list(map(str, command)),
        env=os.environ | {"PATH": path, "SLURM_JOB_ID": "7"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    next(line for line in job.stdout if line.startswith("consistency 1/"))
    job.send_signal(signal.SIGUSR1)
    output = finish(job)
    assert "--out runs/slurm-7 --resume" in output and output.endswith("scontrol requeue 7\n"), output
