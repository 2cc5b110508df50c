"""A classifier ready to train, from the settings and a sample of the images."""

import dataclasses

import numpy as np
import torch
from torch import Tensor, nn

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError, brief
from cores_star.common.seeds import derive_seed
from cores_star.data.dataset import TrainingData
from cores_star.models.backbones import check_rebuilds, load_backbone
from cores_star.models.classifier import Classifier, ModelSpec, Preprocess
from cores_star.models.fastnet import Whitening
from cores_star.models.pooling import DEPTHS, pooled_widths
from cores_star.settings.config import Config

_SAMPLE_BYTES = 2**23


def build_classifier(
    config: Config, data: TrainingData, stage: str, own_network: nn.Module | None = None
) -> Classifier:
    torch.manual_seed(derive_seed(config.seed, stage, "weights"))
    sample = torch.from_numpy(np.array(data.images[:: 1 + data.images.nbytes // _SAMPLE_BYTES])) / 255
    spec = ModelSpec(
        architecture=config.model.name,
        class_names=data.class_names,
        image_shape=list(sample.shape[1:]),
        mean=sample.numpy().mean((0, 2, 3), dtype=np.float64).tolist(),
        std=sample.numpy().std((0, 2, 3), dtype=np.float64).clip(min=1e-3).tolist(),
        mirror=config.model.mirror and config.augment.flip and not config.model.frozen,
        width=config.model.width,
        fit=config.data.fit,
        **data.reading._asdict(),
    )
    if own_network is not None:
        device = next(own_network.parameters(), sample).device
        outputs = _output_size(own_network, sample.to(device), "Your network", "Check its input channels and size.")
        if outputs != data.classes:
            raise CoresStarError(f"Your network gives {outputs} logits, but there are {data.classes} classes.")
        return Classifier(spec, own_network)
    if config.model.from_hub:
        size = config.model.input_size
        say(f"Loading {config.model.name}")
        backbone = load_backbone(config.model.name, size)
        probe = Preprocess(backbone.mean, backbone.std, size, backbone.channels)(sample[:2])
        features = _output_size(backbone.module, probe, config.model.name, "Try another --model.input_size.")
        pooling = _pooling(config, backbone.module, probe)
        check_rebuilds(backbone, probe, config.model.name)
        spec = dataclasses.replace(
            spec,
            mean=backbone.mean,
            std=backbone.std,
            channels=backbone.channels,
            backbone=backbone.description,
            input_size=size,
            features=pooled_widths(backbone.module, pooling, probe)[pooling],
            pooling=pooling,
            output_features=features,
            frozen=config.model.frozen,
        )
        return Classifier(spec, backbone.module)
    classifier = Classifier(spec)
    for module in classifier.modules():
        if isinstance(module, Whitening):
            module.fit(Preprocess(spec.mean, spec.std, None)(sample))
    return classifier


def _pooling(config: Config, body: nn.Module, probe: Tensor) -> str:
    """All that may be wanted, so that one pass of the backbone serves every choice."""
    asked = config.model.features if config.model.frozen else None
    wanted = "layers" if asked == "auto" else asked if asked in DEPTHS else "output"
    try:
        pooled_widths(body, wanted, probe)
    except (IndexError, KeyError, RuntimeError, TypeError) as error:
        if asked != "auto":
            raise CoresStarError(
                f"{config.model.name} has no blocks whose patches can be pooled. Use --model.features output."
            ) from error
        return "output"
    return wanted


@torch.no_grad()
def _output_size(module: nn.Module, images: Tensor, name: str, remedy: str) -> int:
    try:
        output = module.eval()(images[:2])
    except Exception as error:
        raise CoresStarError(
            f"{name} fails on images of shape {list(images.shape[1:])} ({brief(error)}). {remedy}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim != 2:
        raise CoresStarError(f"{name} must return one tensor with a row per image.")
    return output.shape[1]
