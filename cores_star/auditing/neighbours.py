"""Each image's nearest neighbours by its features: exact for a small set, and from a graph index for a large one."""

import numpy as np
import torch
import torch.nn.functional as F

from cores_star.common.console import progress
from cores_star.store.stacks import Stack

COUNT = 8
_MOST_EXACT = 70_000
_SAMPLE, _DIMENSIONS, _PART = 10_000, 64, 1024


def nearest(features: Stack) -> tuple[np.ndarray, np.ndarray]:
    """Rows and cosine distances, [images, at most COUNT], nearest first and without the image itself."""
    sample = torch.tensor(features[:: 1 + len(features) // _SAMPLE])
    centre, count = sample.mean(0), min(COUNT, len(features) - 1)
    exact = len(features) <= _MOST_EXACT
    # The leading directions keep what an index needs, in a fraction of the memory.
    basis = None if exact else torch.linalg.svd(sample - centre, full_matrices=False).Vh[:_DIMENSIONS].T
    parts = [np.arange(start, min(start + _PART, len(features))) for start in range(0, len(features), _PART)]

    def directions(rows: np.ndarray) -> torch.Tensor:
        centred = torch.from_numpy(features[rows]) - centre
        return F.normalize(centred if basis is None else centred @ basis)

    if exact:
        everything = directions(np.arange(len(features)))

        def search(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            cosines, found = (everything[rows] @ everything.T).topk(count + 1)
            return found.numpy(), 1 - cosines.numpy()
    else:
        from usearch.index import Index

        index = Index(
            ndim=directions(parts[0]).shape[1], metric="cos", dtype="i8", expansion_add=48, expansion_search=32
        )
        for rows in progress(parts, "Indexing features", len(parts), "part"):
            index.add(rows, directions(rows).numpy(), threads=1)  # several would build another graph each time

        def search(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            found = index.search(directions(rows).numpy(), count + 1, threads=torch.get_num_threads())
            return found.keys.reshape(len(rows), -1).astype(np.int64), found.distances.reshape(len(rows), -1)

    neighbours, distances = np.empty((len(features), count), np.int32), np.empty((len(features), count), np.float32)
    for rows in progress(parts, "Finding neighbours", len(parts), "part"):
        found, apart = search(rows)
        others = (found == rows[:, None]).argsort(axis=1, stable=True)[:, :count]
        neighbours[rows], distances[rows] = np.take_along_axis(found, others, 1), np.take_along_axis(apart, others, 1)
    return neighbours, distances
