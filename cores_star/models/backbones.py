"""Pretrained timm and transformers backbones, as modules from images to one feature vector each."""

import errno
import inspect
import json
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError, brief
from cores_star.models.processors import pixel_preparation
from cores_star.settings.choices import NETWORKS

# Entries of a stored description that could make a library fetch code or open other files.
_UNSAFE_WORDS = ("implementation", "auto_map", "path", "pretrained", "remote", "kernels", "cache_dir")


@dataclass(frozen=True)
class Backbone:
    module: nn.Module
    description: dict[str, Any]
    """All that `rebuild_backbone` needs to make the module again, offline."""
    mean: list[float]
    std: list[float]
    channels: list[int] | None = None


class _TransformersFeatures(nn.Module):
    def __init__(self, model: Any, mean_pooled: bool) -> None:
        super().__init__()
        self.model, self.mean_pooled = model, mean_pooled
        # Classification checkpoints leave ViT's dense pooler untrained, so the class token is used instead.
        if hasattr(getattr(model, "pooler", None), "dense"):
            model.pooler = None
        resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if resizable else {}

    def forward(self, images: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.model.config.model_type == "vit_mae":  # it shuffles even the patches that it keeps
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, device=images.device).expand(len(images), -1)
        output = self.model(pixel_values=images, **options)
        if getattr(output, "pooler_output", None) is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean((2, 3))
        return hidden.mean(1) if self.mean_pooled else hidden[:, 0]


def load_backbone(name: str, input_size: int) -> Backbone:
    _require_extra()
    _bound_hub_timeout()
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
            f"Cannot load the model {name!r} ({brief(error)}). --model.name takes {', '.join(NETWORKS)}, a hub "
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
        return timm.create_model(description["architecture"], **options | {"num_classes": 0, "pretrained": False})
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.for_model(**options)
    model = AutoModel.from_config(config, trust_remote_code=False, dtype=torch.float32)
    return _TransformersFeatures(model, description.get("mean_pooled", False))


@torch.no_grad()
def check_rebuilds(backbone: Backbone, images: Tensor, name: str) -> None:
    """Refuse now what could not be loaded again after training, or would then answer differently."""
    try:
        with torch.random.fork_rng([]):
            rebuilt = rebuild_backbone(json.loads(json.dumps(backbone.description))).eval()
            rebuilt.load_state_dict(backbone.module.state_dict())
            if not torch.allclose(rebuilt(images), backbone.module.eval()(images), rtol=1e-3, atol=1e-4):
                raise ValueError("a copy of it gives other features")
    except Exception as error:
        raise CoresStarError(
            f"A saved {name} would not reproduce its run ({brief(error)}). Choose another --model.name."
        ) from error


def unavailable(name: str) -> str | None:
    """Why a hub backbone can neither be found in the cache nor downloaded."""
    if not _has_extra():
        return 'timm and transformers are missing (run: pip install "cores-star[pretrained]")'
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    _bound_hub_timeout()
    try:
        for file in ("config.json", "model.safetensors"):
            if not isinstance(try_to_load_from_cache(name, file), str):
                say(f"Downloading {file} of {name}")
                hf_hub_download(name, file)
    except HfHubHTTPError as error:
        return f"huggingface.co answered with HTTP {error.response.status_code}"
    except LocalEntryNotFoundError:
        return "huggingface.co is out of reach"
    except Exception as error:
        if getattr(error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM, errno.EROFS):
            return f"its download broke off ({brief(error)})"
        raise CoresStarError(
            f"Cannot download {name} ({brief(error)}). Check the free space and the permissions of Hugging Face's "
            "cache, or set HF_HOME to another folder."
        ) from error
    return None


def hub_revision(name: str) -> str | None:
    """The commit that the hub's cache holds. None for a local folder."""
    from huggingface_hub import try_to_load_from_cache

    path = (
        None if Path(name).is_dir() else try_to_load_from_cache(name if "/" in name else f"timm/{name}", "config.json")
    )
    return Path(path).parent.name if isinstance(path, str) else None


def _bound_hub_timeout() -> None:
    """Mirrors ask for an endless HF_HUB_ETAG_TIMEOUT, and the hub's client overflows on one beyond 24 days."""
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


def _has_extra() -> bool:
    return bool(find_spec("timm") and find_spec("transformers"))


def _require_extra() -> None:
    if not _has_extra():
        raise CoresStarError(
            f"Models other than {', '.join(NETWORKS)} need timm and transformers. "
            'Run: pip install "cores-star[pretrained]"'
        )


def _without_unsafe(options: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_unsafe(value) if isinstance(value, dict) else value
        for key, value in options.items()
        if _is_numbers(value) or not any(word in str(key) for word in _UNSAFE_WORDS)
    }


def _is_numbers(value: object) -> bool:
    """Sizes and rates, such as `pretrained_window_sizes`, are harmless whatever their name."""
    return all(map(_is_numbers, value)) if isinstance(value, list | tuple) else type(value) in (int, float)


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
    from transformers import AutoConfig, AutoModel

    config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = getattr(config, "vision_config", config)  # the image half of CLIP and its kin
    if hasattr(config, "mask_ratio"):
        config.mask_ratio = 0.0
    model = AutoModel.from_pretrained(name, config=config, trust_remote_code=False, dtype=torch.float32)
    if model.main_input_name != "pixel_values":
        raise ValueError("it is not an image model")
    # Without a class token, the first token is only the top left patch.
    mean_pooled = not any(re.search("cls_token|class_(token|embedding)", part) for part, _ in model.named_parameters())
    options = _without_unsafe(json.loads(config.to_json_string(False)))
    description = {"library": "transformers", "options": options, "mean_pooled": mean_pooled}
    return Backbone(_TransformersFeatures(model, mean_pooled), description, *pixel_preparation(name))
