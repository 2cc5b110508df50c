"""A frozen backbone's features, cached per image by content, so that each is computed once."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch import Tensor

from cores_star.common.files import cache_folder
from cores_star.engine.embedding import Embedder, embedder
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, evaluation_batch
from cores_star.models.classifier import Classifier
from cores_star.store.row_cache import Made, RowCache, content_keys
from cores_star.store.stacks import Stack
from cores_star.store.tensor_files import digest


class FeatureCache:
    """Of the classifier's encoder as it is now."""

    def __init__(self, classifier: Classifier, runtime: Runtime) -> None:
        self.encoder, self.spec, self.runtime = classifier.encoder, classifier.spec, runtime
        order = [*(self.spec.channels or ()), *["mean"] * (self.spec.backbone or {}).get("mean_pooled", False)]
        order += [self.spec.pooling] * (self.spec.pooling != "output")
        settings = repr((self.spec.input_size, self.spec.mean, self.spec.std, self.spec.image_shape, *order))
        self.home = cache_folder("features-v2") / digest(self.encoder.state_dict(), settings)[:24]

    def views(self, images: Stack, precision: str) -> FeatureViews:
        embed = cache(lambda: embedder(self.encoder, precision, self.runtime.device, self.home))
        size = evaluation_batch(self.spec.seen_size[0], self.spec.seen_size[1], self.runtime.device)

        def make(rows: np.ndarray) -> Iterator[Made]:
            for start in range(0, len(rows), size):
                for features in self._embed(images[rows[start : start + size]], embed()).numpy():
                    yield features, (0, 0)

        home = self.home if precision == "fp32" else self.home / precision
        rows = RowCache(home / "plain", (self.spec.features,), np.dtype(np.float32), "features")
        return FeatureViews(rows.fetch(content_keys(images), make, "Embedding images"), self.runtime.device)

    @torch.no_grad()
    def _embed(self, images: np.ndarray, embed: Embedder) -> Tensor:
        return embed(torch.from_numpy(images).to(self.runtime.device) / 255).float().cpu()
