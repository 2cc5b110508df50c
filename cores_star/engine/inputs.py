"""How a model meets a set of images: what is trained, on which views, and where features come from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, Self

import numpy as np
from torch import Tensor, nn

from cores_star.engine.embedding import embedder
from cores_star.engine.evaluation import features_of, per_image, stack_of
from cores_star.engine.optimisers import ParameterGroup
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, PixelViews, Views
from cores_star.models.classifier import Classifier, Head
from cores_star.models.pooling import innermost_blocks
from cores_star.settings.plan import Plan
from cores_star.store.stacks import Stack
from cores_star.store.tensor_files import digest

_HEAD_RATE_FACTOR = 10.0  # a new head on a pretrained body has further to go than the body has


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A network that is trained on pixels."""

    learns_features: ClassVar[bool] = True
    """Whether the features come from a network that learns these labels, and so change as it does."""

    classifier: Classifier
    images: Stack
    plan: Plan
    runtime: Runtime
    fresh_weights: Callable[[], dict[str, Tensor]]
    """Untrained ones for `network`, other than those that it began with."""

    @property
    def network(self) -> nn.Module:
        return self.classifier.network

    @property
    def views(self) -> Views:
        return self._pixels

    @cached_property
    def _pixels(self) -> PixelViews:
        return PixelViews(self.images, self.plan.augment, self.runtime.device)

    def for_scoring(self, images: Stack) -> Self:
        """The same model, on images that it is not trained on."""
        return replace(self, images=images)

    def features(self) -> Stack:
        """Of every unchanged image."""
        return features_of(self.network, self.views, len(self.classifier.class_names), self.runtime)

    def features_key(self) -> str:
        """It changes when they do."""
        return digest(self.network.state_dict())

    def head_features(self) -> Stack:
        """What a linear head is given."""
        return self.features()

    def of_logits(self, work: Callable[[Tensor], Tensor], index: Tensor | None = None) -> Tensor:
        """A few numbers for each image, from the exported model's logits."""
        return per_image(lambda batch, _: work(self._logits(batch)), self.views, self.runtime, index)

    def _logits(self, views: Tensor) -> Tensor:
        return self.classifier(views)

    def predictions(self, index: Tensor | None = None) -> np.ndarray:
        return self.of_logits(lambda logits: logits.argmax(1), index).numpy()

    def parameter_groups(self, network: nn.Module, penalty: float = 0.0) -> list[ParameterGroup]:
        """`penalty` is for the weights of a head on a backbone."""
        heads = [layer for layer in network.modules() if isinstance(layer, Head)]
        weights, biases = ([getattr(head, name) for head in heads] for name in ("weight", "bias"))
        body = [part for part in network.parameters() if part.requires_grad and part not in {*weights, *biases}]
        factor = _HEAD_RATE_FACTOR if body else 1.0
        groups = [ParameterGroup(body), ParameterGroup(weights, factor, penalty), ParameterGroup(biases, factor)]
        return [group for group in groups if group.parameters]


@dataclass(frozen=True, kw_only=True)
class FrozenInputs(Inputs):
    """A head on a pretrained backbone's cached features. Stage two may unfreeze the backbone, and then needs pixels."""

    learns_features: ClassVar[bool] = False

    embed: Callable[[Stack, str], FeatureViews]
    """From images and the arithmetic's name, to the features before the projection."""
    precision: str
    _pooled: FeatureViews = field(init=False)
    _embedded: FeatureViews = field(init=False)

    def __post_init__(self) -> None:
        pooled = self.embed(self.images, self.precision)
        object.__setattr__(self, "_pooled", pooled)
        projects = self.classifier.spec.projected_features > 0
        object.__setattr__(self, "_embedded", pooled.mapped(self.classifier.projection) if projects else pooled)

    @property
    def network(self) -> nn.Module:
        return self.classifier.network if self._is_frozen else self.classifier.with_backbone()

    @property
    def views(self) -> Views:
        return self._embedded if self._is_frozen else self._pixels

    @property
    def _is_frozen(self) -> bool:
        return not any(part.requires_grad for part in self.classifier.encoder.parameters())

    def for_scoring(self, images: Stack) -> Self:
        # In the exported model's own arithmetic, so that its accuracy is the one reported.
        return replace(self, images=images, precision="fp32")

    def _logits(self, views: Tensor) -> Tensor:
        return self.classifier.classify(views) if self._is_frozen else self.classifier(views)

    def unfreeze(self) -> float:
        """From here on the views are pixels, and the last blocks are trained. Returns their share of the weights."""
        backbone, count = self.classifier.backbone, self.plan.model.thawed_blocks
        for part in (innermost_blocks(backbone)[-count:] if count else []) or [backbone]:
            part.requires_grad_(True)
        sizes = [(part.numel(), part.requires_grad) for part in backbone.parameters()]
        return sum(size for size, is_trained in sizes if is_trained) / sum(size for size, _ in sizes)

    def features(self) -> Stack:
        """The pretrained backbone's, also once it is fine-tuned: those have never seen a label."""
        return self.output_features() if self.classifier.spec.pooling == "output" else self.head_features()

    def features_key(self) -> str:
        return ""

    def fine_tuned_features(self) -> Stack:
        """The backbone's output alone: the projection was fitted to the frozen features, and blurs what is new."""
        width = self.classifier.spec.output_features or None
        with TemporaryDirectory() as home:  # no later run has these weights
            embed = embedder(self.classifier.encoder, self.precision, self.runtime.device, Path(home))
            return stack_of(lambda batch, _: embed(batch)[:, :width], self._pixels, self.runtime)

    def output_features(self) -> Stack:
        """As the backbone gives them, for comparing images with one another."""
        if self._pooled.stored.shape[1] == (width := self.classifier.spec.output_features):
            return self._pooled.features
        return self._pooled.mapped(lambda pooled: pooled[..., :width]).features

    def head_features(self) -> Stack:
        return self._embedded.features
