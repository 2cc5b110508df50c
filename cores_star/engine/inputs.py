"""How a model meets a set of images: what is trained, on which views, and where features come from."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from torch import Tensor, nn

from cores_star.engine.evaluation import features_of, per_image
from cores_star.engine.features import FeatureCache
from cores_star.engine.optimisers import ParameterGroup
from cores_star.engine.runtime import Runtime
from cores_star.engine.views import FeatureViews, PixelViews, Views
from cores_star.models.classifier import Classifier, Head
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
        """Whether the model is a linear function of `features()`."""
        return False

    def for_scoring(self, images: Stack) -> Self:
        """The same model, on images that it is not trained on."""
        return replace(self, images=images)

    def begin_stage_two(self) -> None:
        """Before it, the network has stage one's shape."""

    def features(self) -> Stack:
        """Of every unchanged image."""
        return features_of(self.network, self.views, len(self.classifier.class_names), self.runtime)

    def predictions(self, index: Tensor | None = None) -> np.ndarray:
        """The exported model's."""
        model = self.classifier.classify if self.is_linear else self.classifier
        return per_image(lambda batch, _: model(batch).argmax(1), self.views, self.runtime, index).numpy()

    def parameter_groups(self, network: nn.Module) -> list[ParameterGroup]:
        heads = [part for layer in network.modules() if isinstance(layer, Head) for part in layer.parameters()]
        body = [part for part in network.parameters() if part.requires_grad and part not in set(heads)]
        groups = [ParameterGroup(body), ParameterGroup(heads, _HEAD_RATE_FACTOR if body else 1.0)]
        return [group for group in groups if group.parameters]


@dataclass(frozen=True, kw_only=True)
class FrozenInputs(Inputs):
    """A head on a pretrained backbone's cached features. Stage two may thaw the backbone, and then needs pixels."""

    in_sample: ClassVar[bool] = False

    embed: Callable[[Stack, str], FeatureViews]
    """From images and the arithmetic's name."""
    precision: str
    _embedded: FeatureViews = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_embedded", self.embed(self.images, self.precision))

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
        self.classifier.encoder.requires_grad_(self.plan.model.fine_tune)

    def features(self) -> Stack:
        """The pretrained backbone's, also once it is thawed: those have never seen a label."""
        return self._embedded.features


def build_inputs(
    classifier: Classifier, images: Stack, plan: Plan, runtime: Runtime, fresh_weights: Callable[[], dict[str, Tensor]]
) -> Inputs:
    inputs = Inputs(classifier=classifier, images=images, plan=plan, runtime=runtime, fresh_weights=fresh_weights)
    if not plan.model.frozen:
        return inputs
    embed = FeatureCache(classifier, plan.augment, runtime).views
    return FrozenInputs(**vars(inputs), embed=embed, precision=plan.model.embedding)
