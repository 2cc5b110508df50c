"""A frozen backbone's features, cached per image by content, so that each is computed once."""

from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augment import DRAWS_PER_IMAGE, Strong
from cores_star.common.files import cache_folder
from cores_star.common.seeds import derive_seed
from cores_star.engine.embedding import Embedder, embedder
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, augmentations, evaluation_batch
from cores_star.models.classifier import Classifier
from cores_star.settings.plan import AugmentPlan
from cores_star.store.row_cache import KEY_BYTES, Made, RowCache, content_keys
from cores_star.store.stacks import DiskStack, Stack, subset
from cores_star.store.tensor_files import digest


class FeatureCache:
    """Of the classifier's encoder as it is now."""

    def __init__(self, classifier: Classifier, augment: AugmentPlan, runtime: Runtime) -> None:
        self.augment = augment
        self.encoder, self.spec, self.runtime = classifier.encoder, classifier.spec, runtime
        order = [*(self.spec.channels or ()), *["mean"] * (self.spec.backbone or {}).get("mean_pooled", False)]
        order += [self.spec.pooling] * (self.spec.pooling != "output")
        settings = repr((self.spec.input_size, self.spec.mean, self.spec.std, self.spec.image_shape, *order))
        self.home = cache_folder("features-v2") / digest(self.encoder.state_dict(), settings)[:24]

    def views(self, images: Stack, precision: str) -> FeatureViews:
        augment = self.augment
        embed = cache(lambda: embedder(self.encoder, precision, self.runtime.device, self.home))
        home = self.home if precision == "fp32" else self.home / precision
        keys = content_keys(images)
        plain = self._fetch(home / "plain", images, keys, None, "Embedding images", embed)

        def embed_strong() -> tuple[Tensor, list[int]]:
            # Chosen by content, so that a reordered or relabelled set finds them in the cache.
            owners = keys.argsort(stable=True)[: augment.cached_images]
            strong, chosen = augmentations(augment, min(images.shape[-2:]))[1], subset(images, owners)
            views = [
                self._fetch(
                    home / f"strong-{derive_seed(strong, view):x}",
                    chosen,
                    keys[owners],
                    strong,
                    f"Embedding strong view {view + 1}",
                    embed,
                )
                for view in range(augment.cached_views)
            ]
            return torch.from_numpy(np.stack([view[:] for view in views], 1) - plain[owners][:, None]), owners.tolist()

        return FeatureViews(plain, self.runtime.device, embed_strong if augment.cached_views else None)

    def _fetch(
        self,
        folder: Path,
        images: Stack,
        keys: np.ndarray,
        strong: Strong | None,
        label: str,
        embed: Callable[[], Embedder],
    ) -> DiskStack:
        size = evaluation_batch(self.spec.seen_size[0], self.spec.seen_size[1], self.runtime.device)

        def make(rows: np.ndarray) -> Iterator[Made]:
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                for features in self._embed(images[batch], keys[batch], folder.name, strong, embed()).numpy():
                    yield features, (0, 0)

        return RowCache(folder, (self.spec.features,), np.dtype(np.float32), "features").fetch(keys, make, label)

    @torch.no_grad()
    def _embed(self, images: np.ndarray, keys: np.ndarray, view: str, strong: Strong | None, embed: Embedder) -> Tensor:
        pixels = torch.from_numpy(images).to(self.runtime.device)
        if strong is not None:
            # Seeded by content, so that a view depends on neither the run nor the image's position.
            seeds = [derive_seed(key.ljust(KEY_BYTES, b"\0"), view) for key in keys.tolist()]
            draws = [torch.rand(DRAWS_PER_IMAGE, generator=torch.Generator().manual_seed(seed)) for seed in seeds]
            pixels = strong(pixels, draws=torch.stack(draws))
        return embed(pixels / 255).float().cpu()
