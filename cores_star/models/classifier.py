"""The exported model: a network with everything around it that prediction needs, and its file."""

import dataclasses
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cores_star.common.errors import CoresStarError, reading
from cores_star.models.backbones import rebuild_backbone
from cores_star.settings.choices import CUSTOM_MODEL, NETWORKS
from cores_star.store.tensor_files import read_tensors, write_tensors


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    architecture: str
    class_names: list[str]
    image_shape: list[int]
    """Channels, height and width of the images that it was trained on."""
    mean: list[float]
    std: list[float]
    mirror: bool
    width: int
    backbone: dict[str, Any] | None = None
    input_size: int | None = None
    features: int = 0
    frozen: bool = False
    fit: str = "stretch"
    pixel_range: tuple[float, float] | None = None
    """Black and white, in image files of more than 8 bits."""
    channels: list[int] | None = None
    """The order in which the backbone takes red, green and blue, if not that one."""
    temperature: float = 1.0
    """The logits are divided by it, so that confidence matches accuracy."""

    @property
    def seen_size(self) -> list[int]:
        return [self.input_size] * 2 if self.input_size else self.image_shape[1:]


class Preprocess(nn.Module):
    """Resize and normalise images in [0, 1]. Grey images broadcast to a colour backbone's three channels."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, mean: list[float], std: list[float], size: int | None, channels: list[int] | None = None
    ) -> None:
        super().__init__()
        self.size, self.channels = size, channels
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.size and images.shape[-2:] != (self.size, self.size):
            images = F.interpolate(images, self.size, mode="bicubic", antialias=images.shape[-1] > self.size)
        if self.channels and images.shape[1] == 3:
            images = torch.stack([images[:, channel] for channel in self.channels], 1)
        images = (images - self.mean) / self.std
        # Convolutions on a CPU are much faster channels-last. Hub backbones keep their own layout.
        return images if self.size else images.contiguous(memory_format=torch.channels_last)


class Classifier(nn.Module):
    """Maps images, uint8 or float in [0, 1] and of `image_shape`, to one logit per entry of `class_names`."""

    logit_shift: Tensor

    def __init__(self, spec: ModelSpec, body: nn.Module | None = None) -> None:
        """`body` is the hub backbone or the user's own network, if the spec names one."""
        super().__init__()
        self.spec = spec
        classes = len(spec.class_names)
        self.register_buffer("logit_shift", torch.zeros(classes))
        preprocess = Preprocess(spec.mean, spec.std, spec.input_size, spec.channels)
        # Only `network` is trained.
        self.encoder = nn.Sequential()
        self.network: nn.Module
        if body is None:
            self.network = nn.Sequential(OrderedDict(preprocess=preprocess, body=_built_in(spec)))
            self.network.to(memory_format=torch.channels_last)
        elif spec.architecture == CUSTOM_MODEL:
            self.network = body
        else:
            head = linear_head(spec.features, classes)
            stem: OrderedDict[str, nn.Module] = OrderedDict(preprocess=preprocess, body=body)
            if spec.frozen:
                self.encoder, self.network = nn.Sequential(stem).requires_grad_(False).eval(), nn.Sequential(head)
            else:
                self.network = nn.Sequential(stem | head)

    @property
    def class_names(self) -> list[str]:
        return self.spec.class_names

    @property
    def image_shape(self) -> list[int]:
        return self.spec.image_shape

    def with_backbone(self) -> nn.Module:
        """The encoder and its head as one network to train. They stay this classifier's."""
        return nn.Sequential(OrderedDict([*self.encoder.named_children(), *self.network.named_children()]))

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.encoder(images if images.is_floating_point() else images / 255))

    def classify(self, encoded: Tensor) -> Tensor:
        logits = self.network(encoded).float()
        if self.spec.mirror:
            logits = (logits + self.network(encoded.flip(-1)).float()) / 2
        # A user's network may be on another device.
        return (logits + self.logit_shift.to(logits.device)) / self.spec.temperature


def _built_in(spec: ModelSpec) -> nn.Module:
    channels, *sides = spec.image_shape
    return NETWORKS[spec.architecture].load()(channels, min(sides), len(spec.class_names), spec.width)


class Head(nn.Linear):
    """The new layer on a pretrained backbone."""


def linear_head(features: int, classes: int) -> OrderedDict[str, nn.Module]:
    head = Head(features, classes)
    for parameter in head.parameters():
        nn.init.zeros_(parameter)
    # Standardising the features lets one learning rate serve every backbone.
    return OrderedDict(norm=nn.LayerNorm(features, elementwise_affine=False), head=head)


def save_model(path: Path, classifier: Classifier) -> None:
    write_tensors(path, "model", classifier.state_dict(), dataclasses.asdict(classifier.spec))


def load_model(path: str | Path, network: nn.Module | None = None) -> Classifier:
    """Read a `model.safetensors`, or the one in a run folder. A model of your own needs an instance as `network`."""
    path = Path(path) / "model.safetensors" if Path(path).is_dir() else Path(path)
    remedy = "Pass the folder of a finished run, or its model.safetensors."
    tensors, header, _ = read_tensors(path, "model", remedy)
    with reading(path, "model file", remedy), torch.random.fork_rng([]):  # building draws weights, only to drop them
        spec = ModelSpec(**header)
        if spec.architecture != CUSTOM_MODEL:
            network = rebuild_backbone(spec.backbone) if spec.backbone else None
        elif network is None:
            raise CoresStarError(
                f"{path} holds the weights of your own network, not its code. "
                "Load it in Python with cores_star.load_model(path, network=YourNetwork())."
            )
        classifier = Classifier(spec, network)
        try:
            classifier.load_state_dict(tensors)
        except RuntimeError as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise CoresStarError(f"The weights in {path} do not fit this network: {detail}") from error
    return classifier.eval()
