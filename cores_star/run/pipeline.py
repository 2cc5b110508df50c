"""One run, from settings to a finished folder. All input is checked before anything is written."""

import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from torch import nn

from cores_star.common.console import say
from cores_star.data.dataset import TrainingData
from cores_star.engine.runtime import open_runtime
from cores_star.methods.registry import METHODS
from cores_star.run.preparation import is_finished, open_session, read_data
from cores_star.run.results.findings import gather_findings
from cores_star.run.results.outputs import write_outputs
from cores_star.settings.config import Config
from cores_star.store.run_folder import RunFolder


def run(
    config: Config,
    out: Path | None,
    resume: bool = False,
    *,
    given: TrainingData | None = None,
    network: nn.Module | None = None,
    on_start: Callable[[Path], None] = lambda path: None,
) -> tuple[Path, dict[str, Any]]:
    """Returns the run's folder and metrics. `on_start` is told the folder once it can be resumed."""
    with open_runtime(config) as runtime, ExitStack() as stack:
        started = time.perf_counter()
        if out is not None:
            runtime.on_main(lambda: RunFolder(out).check_free(resume))
        data, plan = read_data(config, given, out, runtime)
        if out is not None and runtime.on_main(lambda: is_finished(RunFolder(out), plan, data)):
            say(f"{out} is already finished. Nothing to do.")
            return out, json.loads(RunFolder(out).metrics.read_bytes())
        session, scorer = open_session(plan, data, network, out, resume, runtime, stack, on_start)
        started -= sum(record["seconds"] for record in session.trainer.history)

        result = METHODS[plan.method].load()(session)

        finish = gather_findings(result, session, scorer)

        def write() -> dict[str, Any]:
            outcome = finish()
            seconds = time.perf_counter() - started
            return write_outputs(session.folder, outcome, session.inputs.classifier, runtime.world_size, seconds)

        return session.folder.path, runtime.on_main(write)
