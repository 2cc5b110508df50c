"""A frozen backbone's features, cached per image by content, so that each is computed once."""

import hashlib
import math
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from augment import DRAWS_PER_IMAGE, Strong
from cores_star.common.console import progress, warn
from cores_star.common.errors import CoresStarError
from cores_star.common.files import cache_folder
from cores_star.common.seeds import derive_seed
from cores_star.engine.embedding import Embedder, embedder
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, augmentations, evaluation_batch
from cores_star.models.classifier import Classifier
from cores_star.settings.plan import AugmentPlan
from cores_star.store.tensor_files import digest, read_tensors, write_tensors

# An interruption loses at most one shard's work.
_SHARD_IMAGES = 512
_KEY_BYTES = 16


class FeatureCache:
    def __init__(self, classifier: Classifier, runtime: Runtime) -> None:
        self.encoder, self.spec, self.runtime = classifier.encoder, classifier.spec, runtime
        order = self.spec.channels or ()
        settings = repr((self.spec.input_size, self.spec.mean, self.spec.std, self.spec.image_shape, *order))
        self.home = cache_folder("features-v1") / digest(self.encoder.state_dict(), settings)[:24]

    def views(self, images: np.ndarray, augment: AugmentPlan, precision: str) -> FeatureViews:
        embed = cache(lambda: embedder(self.encoder, precision, self.runtime.device, self.home))
        home = self.home if precision == "fp32" else self.home / precision
        keys = [hashlib.sha256(image.tobytes()).digest()[:_KEY_BYTES] for image in images]

        def embedded(rows: Sequence[int], view: str, strong: Strong | None, label: str) -> Tensor:
            self._fill(home / view, images, {keys[row]: row for row in rows}, strong, label, embed)
            return _read_features(home / view, [keys[row] for row in rows])

        plain = embedded(range(len(keys)), "plain", None, "Embedding images")

        def embed_strong() -> tuple[Tensor, list[int]]:
            # Chosen by content, so that a reordered or relabelled set finds them in the cache.
            owners = sorted(range(len(keys)), key=keys.__getitem__)[: augment.cached_images]
            strong = augmentations(augment, min(images.shape[-2:]))[1]
            views = [
                embedded(owners, f"strong-{derive_seed(strong, view):x}", strong, f"Embedding strong view {view + 1}")
                for view in range(augment.cached_views)
            ]
            return torch.stack(views, 1) - plain[owners, None], owners

        return FeatureViews(plain, self.runtime.device, embed_strong if augment.cached_views else None)

    def _fill(
        self,
        folder: Path,
        images: np.ndarray,
        rows: dict[bytes, int],
        strong: Strong | None,
        label: str,
        embed: Callable[[], Embedder],
    ) -> None:
        def find_missing() -> list[bytes]:
            known = _read_shards(folder, set(rows))
            return [key for key in rows if key not in known]

        missing = self.runtime.on_main(find_missing)[self.runtime.rank :: self.runtime.world_size]
        size = evaluation_batch(*self.spec.seen_size)
        shard: dict[bytes, Tensor] = {}
        for start in progress(range(0, len(missing), size), label, math.ceil(len(missing) / size), "batch"):
            keys = missing[start : start + size]
            found = self._embed(images[[rows[key] for key in keys]], keys, folder.name, strong, embed())
            shard |= zip(keys, found, strict=True)
            if len(shard) >= _SHARD_IMAGES or start + size >= len(missing):
                _write_shard(folder, shard)
                shard = {}
        self.runtime.accelerator.wait_for_everyone()

    @torch.no_grad()
    def _embed(
        self, images: np.ndarray, keys: list[bytes], view: str, strong: Strong | None, embed: Embedder
    ) -> Tensor:
        pixels = torch.from_numpy(np.array(images)).to(self.runtime.device)
        if strong is not None:
            # Seeded by content, so that a view depends on neither the run nor the image's position.
            generators = [torch.Generator().manual_seed(derive_seed(key, view)) for key in keys]
            pixels = strong(pixels, draws=torch.stack([torch.rand(DRAWS_PER_IMAGE, generator=g) for g in generators]))
        return embed(pixels / 255).cpu()


def _write_shard(folder: Path, shard: dict[bytes, Tensor]) -> None:
    keys = b"".join(shard)
    tensors = {
        "keys": torch.frombuffer(bytearray(keys), dtype=torch.uint8),
        "features": torch.stack(list(shard.values())),
    }
    write_tensors(folder / f"{hashlib.sha256(keys).hexdigest()[:24]}.safetensors", "feature cache", tensors, {})


def _read_features(folder: Path, keys: list[bytes]) -> Tensor:
    known = _read_shards(folder, set(keys))
    if any(key not in known for key in keys):
        raise CoresStarError(
            f"Features are missing from {folder}. Set CORES_STAR_CACHE to a folder that all nodes share."
        )
    return torch.stack([known[key] for key in keys])


def _read_shards(folder: Path, wanted: set[bytes]) -> dict[bytes, Tensor]:
    known: dict[bytes, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        try:
            tensors, _ = read_tensors(path, "feature cache", "Its images will be embedded again.")
        except CoresStarError as error:
            warn(str(error))
            path.unlink(missing_ok=True)
            continue
        keys = (key.tobytes() for key in tensors["keys"].view(-1, _KEY_BYTES).numpy())
        known |= {key: row for key, row in zip(keys, tensors["features"], strict=True) if key in wanted}
    return known
