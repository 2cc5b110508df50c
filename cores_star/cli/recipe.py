"""Running a recipe from its command line."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cores_star.cli.exits import short_exits
from cores_star.cli.flags import parse_flags
from cores_star.cli.process import leave_process_group, stop_with_launcher, tune_process
from cores_star.common.threads import is_launched
from cores_star.run.resolve import resolve_run
from cores_star.settings.config import Config
from cores_star.settings.flat import given_settings


def launch(recipe: Config, description: str | None = None, arguments: Sequence[str] | None = None) -> None:
    """Train with `recipe`, whose settings lie over the preset's and under the command line's."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    started: list[Path] = []
    with short_exits(lambda: _how_to_continue(started)):
        overrides = given_settings(recipe)
        flags, given = parse_flags(overrides, arguments, description or "")
        tune_process()
        config = resolve_run(overrides, given, flags.config, flags.out, flags.resume)

        from cores_star.run.pipeline import run

        if is_launched():
            stop_with_launcher()
        run(config, flags.out, flags.resume, on_start=started.append)
        leave_process_group()


def _how_to_continue(started: list[Path]) -> str:
    if not started:
        return "Nothing was trained yet."
    processes = os.environ.get("LOCAL_WORLD_SIZE", "1")
    if os.environ.get("WORLD_SIZE", "1") != processes:
        return f"Continue with the same launch line on every node, ending in: --out {started[0]} --resume"
    launcher = ["accelerate", "launch"] if processes == "1" else ["torchrun", "--nproc_per_node", processes]
    module = getattr(sys.modules["__main__"], "__spec__", None)
    program = ["-m", module.name] if module else [sys.argv[0]]
    quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return f"Continue with:\n  {quoted([*launcher, *program, '--out', str(started[0]), '--resume'])}"
