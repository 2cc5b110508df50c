"""When to write a checkpoint: now and then, and on a request to stop. All processes decide alike."""

import time

import torch

from cores_star.common.stopping import requested_stop
from cores_star.engine.runtime import Runtime

_SECONDS_BETWEEN_POLLS, _MOST_STEPS_BETWEEN_POLLS = 2, 100


class Pauses:
    def __init__(self, runtime: Runtime, seconds: float) -> None:
        self._runtime, self._seconds = runtime, seconds
        self._saved = self._polled = time.monotonic()
        self._steps, self._wait = 0, 1

    def after_step(self, last: bool) -> tuple[bool, int]:
        """Whether to save, and the signal to stop for, or 0. To agree, processes must wait, so they ask rarely."""
        self._steps += 1
        if self._steps < self._wait and not last:
            return False, 0
        now = time.monotonic()
        state = [requested_stop(), now - self._saved, now - self._polled]
        if (count := self._runtime.world_size) > 1:
            own = torch.zeros(count, 3).index_copy_(0, torch.tensor([self._runtime.rank]), torch.tensor([state]))
            state = self._runtime.total(own.to(self._runtime.device)).amax(0).tolist()
            pace = self._steps / max(state[2], 1e-6)
            self._wait = min(max(int(_SECONDS_BETWEEN_POLLS * pace), 1), 2 * self._steps, _MOST_STEPS_BETWEEN_POLLS)
        self._steps, self._polled = 0, now
        save = bool(state[0]) or state[1] >= self._seconds
        if save:
            self._saved = now
        return save, int(state[0])
