"""The exported model: a network with everything around it that prediction needs, and its file."""

import dataclasses
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cores_star.common.errors import CoresStarError, reading
from cores_star.data.reading.decoding import Picture, decode
from cores_star.data.reading.picture import Reading
from cores_star.models.backbones import rebuild_backbone
from cores_star.models.operating_point import OperatingPoint
from cores_star.models.pooling import Pooled
from cores_star.models.projection import Projection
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
    """How many the head is given."""
    pooling: str = "output"
    """Which of the backbone's features are used: a name in `pooling.DEPTHS`."""
    projected_features: int = 0
    """How many go into the projection before the head. 0 if there is none."""
    output_features: int = 0
    """How many of those are the backbone's own output."""
    frozen: bool = False
    fit: str = "stretch"
    pixel_range: tuple[float, float] | None = None
    """Black and white, in image files of more than 8 bits."""
    pages: str | None = "first"
    alpha: str = "transparency"
    """With that, the fields of a `Reading`."""
    channels: list[int] | None = None
    """The order in which the backbone takes red, green and blue, if not that one."""
    temperature: float = 1.0
    """The logits are divided by it, so that confidence matches accuracy."""
    least_likeness: float | None = None
    """An image whose output features have a lower cosine to every class's mean is like none of them."""
    operating_point: OperatingPoint | None = None

    @property
    def reading(self) -> Reading:
        return Reading(self.pixel_range and (self.pixel_range[0], self.pixel_range[1]), self.pages, self.alpha)

    def pixels_of(self, path: Path, reading: Reading | None = None) -> Picture | str:
        """A file as the model is given it, or why it cannot be read."""
        channels, height, width = self.image_shape
        return decode(path, (channels, height, width), self.fit, reading or self.reading)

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
    class_means: Tensor

    def __init__(self, spec: ModelSpec, body: nn.Module | None = None) -> None:
        """`body` is the hub backbone or the user's own network, if the spec names one."""
        super().__init__()
        self.spec = spec
        classes = len(spec.class_names)
        self.register_buffer("logit_shift", torch.zeros(classes))
        preprocess = Preprocess(spec.mean, spec.std, spec.input_size, spec.channels)
        # Only `network` is trained.
        self.encoder = nn.Sequential()
        self.projection = (
            Projection(spec.projected_features, spec.features) if spec.projected_features else nn.Identity()
        )
        self.network: nn.Module
        if spec.least_likeness is not None:
            self.register_buffer("class_means", torch.zeros(classes, spec.output_features))
        if body is None:
            self.network = nn.Sequential(OrderedDict(preprocess=preprocess, body=_built_in(spec)))
            self.network.to(memory_format=torch.channels_last)
        elif spec.architecture == CUSTOM_MODEL:
            self.network = body
        else:
            head = linear_head(spec.features, classes)
            body = body if spec.pooling == "output" else Pooled(body, spec.pooling)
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

    @property
    def backbone(self) -> nn.Module:
        """A frozen one."""
        body = self.encoder[1]
        return body.body if isinstance(body, Pooled) else body

    @property
    def head(self) -> nn.Linear:
        """The one on a backbone."""
        return next(layer for layer in self.network.modules() if isinstance(layer, Head))

    def projecting(self, pooling: str, projection: Projection) -> "Classifier":
        """An untrained classifier on the same frozen backbone."""
        width, components = projection.basis.shape
        spec = dataclasses.replace(self.spec, pooling=pooling, projected_features=width, features=components)
        classifier = Classifier(spec, self.backbone)
        classifier.projection.load_state_dict(projection.state_dict())
        return classifier.to(self.logit_shift.device)

    def know(self, class_means: Tensor, least_likeness: float) -> None:
        self.spec = dataclasses.replace(self.spec, least_likeness=least_likeness)
        self.register_buffer("class_means", class_means.to(self.logit_shift.device))

    def with_backbone(self) -> nn.Module:
        """The encoder and its head as one network to train. They stay this classifier's."""
        parts = [*self.encoder.named_children(), ("projection", self.projection), *self.network.named_children()]
        return nn.Sequential(OrderedDict(parts))

    def forward(self, images: Tensor | str | Path | Sequence[str | Path]) -> Tensor:
        """Also of an image file, or a list of them."""
        if not isinstance(images, Tensor):
            images = self._read([images] if isinstance(images, str | Path) else images)
        return self.classify(self.projection(self.encode(images)))

    def _read(self, paths: Sequence[str | Path]) -> Tensor:
        pixels = []
        for path in paths:
            if isinstance(found := self.spec.pixels_of(Path(path)), str):
                raise CoresStarError(f"Cannot read {path}: {found}.")
            pixels.append(torch.tensor(found[0]))
        return torch.stack(pixels).to(self.logit_shift.device)

    def encode(self, images: Tensor) -> Tensor:
        """A frozen backbone's features. Without one, the pixels."""
        return self.encoder(images if images.is_floating_point() else images / 255)

    def sieve_features(self, encoded: Tensor) -> Tensor:
        """What a frozen backbone's labels are judged by. Its output alone serves better as it comes."""
        return encoded if self.spec.pooling == "output" else self.projection(encoded)

    def unfamiliar(self, encoded: Tensor) -> Tensor | None:
        """Whether each image is like nothing that it was trained on, if it can tell."""
        if self.spec.least_likeness is None:
            return None
        directions = F.normalize(encoded[:, : self.spec.output_features])
        return (directions @ self.class_means.T).amax(1) < self.spec.least_likeness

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
        point = header.pop("operating_point", None)
        spec = ModelSpec(**header, operating_point=OperatingPoint(**point) if point else None)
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
