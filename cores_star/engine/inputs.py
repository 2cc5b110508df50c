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
from cores_star.models.pooling import blocks_of
from cores_star.settings.plan import Plan
from cores_star.store.stacks import Stack

_HEAD_RATE_FACTOR = 10.0  # a new head on a pretrained body has further to go than the body has


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """A network that is trained on pixels."""

    in_sample: ClassVar[bool] = True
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

    @property
    def is_linear(self) -> bool:
        """Whether the model is a linear function of `head_features()`."""
        return False

    @property
    def is_tuned(self) -> bool:
        """Whether a linear head's penalty is chosen by cross-validation."""
        return False

    def for_scoring(self, images: Stack) -> Self:
        """The same model, on images that it is not trained on."""
        return replace(self, images=images)

    def begin_stage_two(self) -> None:
        """Before it, the network has stage one's shape."""

    def features(self) -> Stack:
        """Of every unchanged image."""
        return features_of(self.network, self.views, len(self.classifier.class_names), self.runtime)

    def learnt_features(self) -> Stack:
        """Of the model as it is now."""
        return self.features()

    def output_features(self) -> Stack:
        """As the network gives them, for comparing images with one another."""
        return self.features()

    def head_features(self) -> Stack:
        """What a linear head is given."""
        return self.features()

    def of_logits(self, work: Callable[[Tensor], Tensor], index: Tensor | None = None) -> Tensor:
        """A few numbers for each image, from the exported model's logits."""
        model = self.classifier.classify if self.is_linear else self.classifier
        return per_image(lambda batch, _: work(model(batch)), self.views, self.runtime, index)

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
    """A head on a pretrained backbone's cached features. Stage two may thaw the backbone, and then needs pixels."""

    in_sample: ClassVar[bool] = False

    embed: Callable[[Stack, str], FeatureViews]
    """From images and the arithmetic's name, to the features before the projection."""
    precision: str
    _pooled: FeatureViews = field(init=False)
    _embedded: FeatureViews = field(init=False)

    def __post_init__(self) -> None:
        pooled = self.embed(self.images, self.precision)
        object.__setattr__(self, "_pooled", pooled)
        object.__setattr__(self, "_embedded", pooled.mapped(self.classifier.projection) if self.is_tuned else pooled)

    @property
    def is_tuned(self) -> bool:
        return self.classifier.spec.projected_features > 0

    @property
    def network(self) -> nn.Module:
        return self.classifier.network if self.is_linear else self.classifier.with_backbone()

    @property
    def views(self) -> Views:
        return self._embedded if self.is_linear else self._pixels

    @property
    def is_linear(self) -> bool:
        return not any(part.requires_grad for part in self.classifier.encoder.parameters())

    def for_scoring(self, images: Stack) -> Self:
        # In the exported model's own arithmetic, so that its accuracy is the one reported.
        return replace(self, images=images, precision="fp32")

    def begin_stage_two(self) -> None:
        backbone, count = self.classifier.backbone, self.plan.model.thawed_blocks
        for part in (blocks_of(backbone)[-count:] if count else []) or [backbone]:
            part.requires_grad_(self.plan.model.fine_tune)

    def features(self) -> Stack:
        """The pretrained backbone's, also once it is thawed: those have never seen a label."""
        return self.output_features() if self.classifier.spec.pooling == "output" else self.head_features()

    def learnt_features(self) -> Stack:
        """The backbone's output alone: the projection was fitted to the frozen features, and blurs what is new."""
        width = self.classifier.spec.output_features or None
        with TemporaryDirectory() as home:  # no later run has these weights
            embed = embedder(self.classifier.encoder, self.precision, self.runtime.device, Path(home))
            return stack_of(lambda batch, _: embed(batch)[:, :width], self._pixels, self.runtime)

    def output_features(self) -> Stack:
        if self._pooled.stored.shape[1] == (width := self.classifier.spec.output_features):
            return self._pooled.features
        return self._pooled.mapped(lambda pooled: pooled[..., :width]).features

    def head_features(self) -> Stack:
        return self._embedded.features
