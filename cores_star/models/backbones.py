"""Pretrained timm and transformers backbones, as modules from images to one feature vector each."""

import inspect
import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from cores_star.common.errors import CoresStarError, brief

_IMAGENET_MEAN, _IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# Entries of a stored description that could make a library fetch code or open other files.
_UNSAFE_WORDS = ("implementation", "auto_map", "path", "pretrained", "remote", "kernels", "cache_dir")


@dataclass(frozen=True)
class Backbone:
    module: nn.Module
    description: dict[str, Any]
    """All that `rebuild_backbone` needs to make the module again, offline."""
    mean: list[float]
    std: list[float]


class _TransformersFeatures(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        # Classification checkpoints leave ViT's dense pooler untrained, so the class token is used instead.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self.options)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        return hidden.mean((2, 3)) if hidden.ndim == 4 else hidden[:, 0]


def load_backbone(name: str, input_size: int) -> Backbone:
    _require_extra()
    try:
        if "/" not in name and not Path(name).is_dir():
            return _load_timm(name, {}, input_size)
        config = _read_json(name, "config.json")
        if "model_type" in config:
            return _load_transformers(name)
        source = "local-dir" if Path(name).is_dir() else "hf-hub"
        return _load_timm(f"{source}:{name}", config.get("model_args", {}), input_size)
    except Exception as error:
        raise CoresStarError(
            f"Cannot load the model {name!r} ({brief(error)}). --model.name takes fastnet, resnet18, resnet34, a hub "
            "name such as facebook/dinov2-small or, offline, a folder with config.json and the weights."
        ) from error


def rebuild_backbone(description: dict[str, Any]) -> nn.Module:
    """The same architecture with untrained weights."""
    _require_extra()
    options = _without_unsafe(description["options"])
    if description["library"] == "timm":
        import timm

        if description["architecture"] not in timm.list_models():
            raise ValueError(f"timm has no architecture {description['architecture']!r}")
        return timm.create_model(description["architecture"], **options | {"num_classes": 0})
    from transformers import AutoConfig, AutoModel

    return _TransformersFeatures(AutoModel.from_config(AutoConfig.for_model(**options), trust_remote_code=False))


def _require_extra() -> None:
    if not (find_spec("timm") and find_spec("transformers")):
        raise CoresStarError(
            "Models other than fastnet, resnet18 and resnet34 need timm and transformers. "
            'In the checkout, run: pip install ".[pretrained]"'
        )


def _without_unsafe(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe(value) if isinstance(value, dict) else value
        for key, value in options.items()
        if not any(word in str(key) for word in _UNSAFE_WORDS)
    }


def _read_json(name: str, file: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    path = Path(name) / file if Path(name).is_absolute() else Path(hf_hub_download(name, file))
    return json.loads(path.read_bytes())


def _load_timm(source: str, options: dict[str, Any], input_size: int) -> Backbone:
    import timm

    model = timm.create_model(source, pretrained=True, num_classes=0)
    facts = model.pretrained_cfg
    if facts.get("fixed_input_size"):
        options = options | {"img_size": input_size}
        model = timm.create_model(source, pretrained=True, num_classes=0, img_size=input_size)
    description = {"library": "timm", "architecture": facts["architecture"].partition(".")[0], "options": options}
    return Backbone(model, description, list(facts["mean"]), list(facts["std"]))


def _load_transformers(name: str) -> Backbone:
    import torch
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "vision_config", config)  # the image half of CLIP and its kin
    model = AutoModel.from_pretrained(name, config=config, trust_remote_code=False, dtype=torch.float32)
    if model.main_input_name != "pixel_values":
        raise ValueError("it is not an image model")
    try:
        processing = _read_json(name, "preprocessor_config.json")
    except OSError:
        processing = {}
    description = {"library": "transformers", "options": _without_unsafe(json.loads(config.to_json_string(False)))}
    mean, std = processing.get("image_mean", _IMAGENET_MEAN), processing.get("image_std", _IMAGENET_STD)
    return Backbone(_TransformersFeatures(model), description, mean, std)
