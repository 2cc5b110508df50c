"""Running a function as a CUDA graph. Its kernels are recorded once, and from then on start without any Python."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

_EAGER_CALLS = 3  # they choose cuDNN's algorithms and make the optimiser's state, which a recording must not do


class Captured:
    """The arguments must be tensors, in tuples, lists or dicts. When their shapes change, it records again.

    All else that the function reads must stay at its address, and each call overwrites the last one's result.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._recorder = function, Recorder()
        self._shapes: object = None
        self._calls = 0

    def __call__(self, *arguments: Any) -> Any:
        tensors, structure = tree_flatten(arguments)
        shapes = structure, [tensor.shape for tensor in tensors]
        self._shapes, self._calls = shapes, self._calls + 1 if shapes == self._shapes else 1
        if self._calls <= _EAGER_CALLS:
            return self._recorder.rehearse(lambda: self._function(*arguments))
        if self._calls == _EAGER_CALLS + 1:
            self._inputs = [tensor.clone() for tensor in tensors]
            self._result = self._recorder.record(lambda: self._function(*tree_unflatten(self._inputs, structure)))
        torch._foreach_copy_(self._inputs, tensors)
        self._recorder.replay()
        return self._result


class Recorder:
    """CUDA records on a stream of its own. The eager calls use it too, since libraries set each stream up once."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()

    def rehearse[Result](self, work: Callable[[], Result]) -> Result:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = work()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def record[Result](self, work: Callable[[], Result]) -> Result:
        """Nothing is computed until `replay`."""
        self._graph = torch.cuda.CUDAGraph()
        # Another thread may be writing a checkpoint.
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            return work()

    def replay(self) -> None:
        self._graph.replay()
