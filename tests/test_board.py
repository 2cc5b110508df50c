from contextlib import closing
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cores_star.engine.board import Board

HISTORY = [
    {"stage": "sieve", "loss": loss, "kept_share": kept, "beta": 0.0}
    for loss, kept in [(2.0, 1.0), (1.5, 1.0), (1.0, 1.0), (0.5, 0.75)]
]


def launch(folder, saved, logged):
    with closing(Board(Path(folder), saved)) as board:
        board.go_on_from(HISTORY[:saved])
        for step in range(saved + 1, logged + 1):
            board.epoch(HISTORY[step - 1], step)


def curves(folder):
    events = EventAccumulator(folder).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize(("saved", "logged"), [(1, 1), (1, 2), (2, 3), (3, 3), (3, 4)])
def test_a_run_that_dies_between_the_log_and_the_checkpoint_has_each_point_once(saved, logged):
    launch("whole", 0, len(HISTORY))
    launch("resumed", 0, logged)
    launch("resumed", saved, len(HISTORY))
    assert curves("whole")["sieve/kept_share"] == [(1, 1.0), (2, 1.0), (3, 1.0), (4, 0.75)]
    assert curves("resumed") == curves("whole")


def test_a_curve_that_has_moved_goes_on_after_a_resume_however_flat():
    for saved, values in ((0, (1.0, 0.5)), (2, (0.5, 0.5))):
        with closing(Board(Path("log"), saved)) as board:
            for step, value in enumerate(values, saved + 1):
                board.scalars("kept", {"cat": value}, step)
    assert curves("log") == {"kept/cat": [(1, 1.0), (2, 0.5), (3, 0.5), (4, 0.5)]}
