"""From an epoch's rows on the CPU to each step's samples and views on the device, for many steps at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import batched

import torch

from augment.transfer import to_device
from cores_star.engine.objective import Batch, Objective, Rows, Samples, View
from cores_star.engine.runtime import Runtime

Passes = list[tuple[Samples, ...]]
"""This process's share of a batch, cut into one tuple for each forward and backward pass."""

# Each Kornia operation has a fixed cost, which one batch of small pictures does not repay. A GPU's is the larger.
_MOST_STEPS_ON_A_CPU, _MOST_STEPS = 16, 128
_MOST_BYTES = 2**26  # of one view, for all those steps


@dataclass(frozen=True)
class Feed:
    objective: Objective
    runtime: Runtime
    accumulation: int = 1
    fixed_shapes: bool = False

    def steps(self, batches: list[Batch], first: int = 0) -> Iterator[Passes]:
        """From step `first` on. Wherever that is, the same steps are prepared together, and so round alike."""
        views, images = self.objective.views, max(rows.total for rows in batches[0]) / self.runtime.world_size
        most = _MOST_STEPS_ON_A_CPU if views.device.type == "cpu" else _MOST_STEPS
        together = min(max(int(_MOST_BYTES / (images * views.bytes_each)), 1), most)
        for start in range(first - first % together, len(batches), together):
            yield from self._prepared(batches[start : start + together])[max(first - start, 0) :]

    def _prepared(self, batches: list[Batch]) -> list[Passes]:
        count = self.accumulation * self.runtime.world_size
        numbers = range(self.runtime.rank, count, self.runtime.world_size)
        shards = [
            [rows.shard(number, count, padded=self.fixed_shapes) for rows in batch]
            for batch in batches
            for number in numbers
        ]
        # Not every batch has every part.
        parts = [
            self._samples([shard[part] for shard in shards if part < len(shard)], self.objective.views_of(part))
            for part in range(max(map(len, shards)))
        ]
        passes = [tuple(next(part) for part in parts[: len(shard)]) for shard in shards]
        return [list(step) for step in batched(passes, self.accumulation)]

    def _samples(self, shards: list[Rows], views: tuple[View, ...]) -> Iterator[Samples]:
        device, sizes = self.objective.views.device, [len(rows.index) for rows in shards]
        index, draws = torch.cat([rows.index for rows in shards]), torch.cat([rows.draws for rows in shards])
        shares = torch.cat([rows.real / rows.total for rows in shards])
        columns = [to_device(index, device), to_device(shares, device), *(view(index, draws) for view in views)]
        for own_index, own_shares, *own_views in zip(*(column.split(sizes) for column in columns), strict=True):
            yield Samples(own_index, own_shares, tuple(own_views))
