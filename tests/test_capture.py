"""The captured step, without a GPU: a stand-in replays recorded operations as a CUDA graph does."""

import pytest
import torch
from helpers import TINY, metrics_of, run_recipe, same_weights
from stepping import OBJECTIVES, first_step, prepare
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cores_star.engine import capture, runtime, step


class Replaying(TorchDispatchMode):
    """Like a graph, it keeps every number, and the address of every tensor, as they were when it recorded."""

    recordings = replays = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        if operator.namespace == "aten":
            self.operations.append((operator, arguments, options or {}, result))
        return result

    def rehearse(self, work):
        return work()

    def record(self, work):
        Replaying.recordings += 1
        self.operations, self.has_run = [], True  # unlike a graph's, this recording computes its step
        with self:
            return work()

    @torch.no_grad()
    def replay(self):
        Replaying.replays += 1
        has_run, self.has_run = self.has_run, False
        for operator, arguments, options, result in () if has_run else self.operations:
            assert operator is not torch.ops.aten._local_scalar_dense.default, "a step read a value"
            again = operator(*arguments, **options)
            for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if torch.is_tensor(old) and torch.is_tensor(new) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        (("--preset", "long", "--consistency.reviews", 3), 2),
        (("--sieve.optimiser.kind", "sgd", "--consistency.optimiser.kind", "adamw", "--accumulation", 2), 2),
        (("--method", "elr", "--sieve.optimiser.clip", 1), 1),
    ],
)
def test_one_recording_serves_a_whole_stage_and_trains_as_the_eager_step_does(monkeypatch, flags, stages):
    """Beta, the thresholds, the rates and the split all change on the way."""
    monkeypatch.setattr(runtime, "why_not_captured", lambda config: None)
    monkeypatch.setattr(capture, "Recorder", Replaying)
    Replaying.recordings = Replaying.replays = 0
    flags = (*flags, "--capture")
    captured = run_recipe("digits", *TINY, *flags)
    assert Replaying.recordings == stages and Replaying.replays > 20
    monkeypatch.setattr(step, "Captured", lambda function: function)
    eager = run_recipe("digits", *TINY, *flags, "--out", "eager")
    assert same_weights(captured, eager)
    assert [own["loss"] for own in metrics_of(captured)["stages"].values()] == [
        own["loss"] for own in metrics_of(eager)["stages"].values()
    ]


@pytest.mark.parametrize("objective", OBJECTIVES, ids=str)
def test_padding_to_a_fixed_shape_changes_no_gradient(monkeypatch, objective):
    monkeypatch.setattr(step, "Captured", lambda function: function)
    gradients = []
    for padded in (False, True):
        with prepare(*objective) as prepared:
            assert prepared.epoch.batches[0][0].total < prepared.epoch.batches[0][0].room
            first_step(prepared, prepared.network.eval(), capture=padded)
        gradients.append([part.grad for part in prepared.network.parameters() if part.requires_grad])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("stage", ["sieve", "consistency"])
def test_the_loss_compiles_as_one_graph_with_the_eager_gradient(monkeypatch, stage):
    whole = torch.compile
    monkeypatch.setattr(torch, "compile", lambda loss: whole(loss, fullgraph=True, backend="aot_eager"))
    gradients = []
    for compiled in (False, True):
        with prepare(stage, "ours") as prepared:
            first_step(prepared, prepared.network.train(), compile=compiled)
        gradients.append([part.grad for part in prepared.network.parameters() if part.requires_grad])
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_a_cpu_says_that_it_cannot_capture(capsys):
    run_recipe("digits", *TINY, "--method", "cores", "--capture")
    assert "--capture is ignored: it needs a CUDA GPU" in capsys.readouterr().err
