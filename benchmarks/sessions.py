"""The product's own session, without a log, checkpoints, audit or report."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cores_star.data.dataset import TrainingData
from cores_star.engine.inputs import Inputs
from cores_star.engine.loop import Trainer
from cores_star.methods.base import Session
from cores_star.methods.registry import RULES
from cores_star.store.run_folder import RunFolder


@contextlib.contextmanager
def bare_session(data: TrainingData, inputs: Inputs) -> Iterator[Session]:
    rule, trainer = RULES[inputs.plan.sieve.rule].load(), Trainer(inputs.plan, inputs.runtime)
    with tempfile.TemporaryDirectory() as folder:
        yield Session(rule=rule, data=data, inputs=inputs, trainer=trainer, folder=RunFolder(Path(folder)))


def silence() -> contextlib.AbstractContextManager:
    return contextlib.redirect_stdout(io.StringIO())
