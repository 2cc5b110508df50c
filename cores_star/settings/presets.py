"""What each preset changes from the defaults, and the settings that follow from the data's size."""

import math

from cores_star.settings.choices import CUSTOM_MODEL, FAST_NETWORKS, NETWORKS
from cores_star.settings.config import Config, ModelConfig, Preset
from cores_star.settings.flat import Settings, build_plan, flatten, settings_of
from cores_star.settings.plan import Plan
from cores_star.settings.thawing import PHOTO_SIDE, ThawedBudget

_SGD = {"kind": "sgd", "momentum": 0.9, "weight_decay": 5e-4, "schedule": "cosine"}
_AUTHORS_VIEWS = {"policy": "autoaugment", "padding": 0.125, "cutout": 0.5}


def _both_stages(**optimiser: object) -> Settings:
    return flatten({"sieve": {"optimiser": optimiser}, "consistency": {"optimiser": optimiser}})


_PRESETS: dict[Preset, Settings] = {
    "fast": {},
    "standard": {"model": {"width": 64}, "consistency": {"strong_clean": True}},
    "long": {
        "model": {"name": "fastresnet", "width": 48},
        "consistency": {"strong_clean": True, "targets": "posterior", "reviews": 15, "optimiser": {"average": 0.01}},
    },
    "paper": {
        "model": {"name": "resnet34", "mirror": False},
        "augment": _AUTHORS_VIEWS,
        "sieve": {
            "rule": "paper",
            "epochs": 100,
            "batch_size": 64,
            "beta": 2.0,
            "start": 0.31,
            "split_at": 0.4,
            "optimiser": {"kind": "sgd", "learning_rate": 0.1, "momentum": 0.0, "schedule": "step", "warmup": 0.0},
        },
        "consistency": {
            "epochs": 1600,
            "batch_size": 320,
            "warm_start": False,
            "strong_clean": True,
            "optimiser": _SGD | {"learning_rate": 0.3, "warmup": 120 / 1600, "clip": 5.0},
        },
    },
    "full": {
        "data": {"image_size": 64},
        "model": {"name": "resnet34"},
        "augment": _AUTHORS_VIEWS,
        "consistency": {"strong_clean": True, "reviews": 10},
    },
    # `input_size` is for small pictures. They gain from more pixels too, but their sets are large.
    "pretrained": {"model": {"name": "facebook/dinov2-small", "frozen": True}},
    "pretrained-large": {"model": {"name": "facebook/dinov2-base", "frozen": True, "input_size": 168}},
}
# Ours: the authors released nothing for CIFAR-100. These follow the same group's later code, UCSC-REAL/CAL.
_PAPER_CIFAR100 = {
    "sieve.beta": 10.0,
    "sieve.prior_power": 0.5,
    "sieve.batch_size": 128,
    "sieve.optimiser.weight_decay": 5e-4,
}
_RESNET = _both_stages(**_SGD | {"schedule": "linear", "clip": 5.0})
_LINEAR_HEAD = _both_stages(kind="adamw", learning_rate=1e-2) | {"consistency.optimiser.learning_rate": 5e-3}
_FINE_TUNING = _both_stages(kind="adamw", learning_rate=1e-4, weight_decay=0.05)
# The head is trained already, and self-supervised features are easily spoilt.
_THAWING = flatten(
    {
        "consistency": {
            "targets": "blend",
            "reviews": 1,
            "optimiser": {"learning_rate": 3e-5, "weight_decay": 0.05, "warmup": 0.1, "clip": 1.0},
        }
    }
)
_GENTLER_STAGE_TWO = {"consistency.optimiser.learning_rate": 0.05}
_UNKNOWN_NETWORK = _both_stages(kind="adamw", weight_decay=0.05)

_USUAL_IMAGES = 50_000
# Epochs of the two stages for that many.
_EPOCHS: dict[Preset, tuple[int, int]] = {
    "fast": (4, 8),
    "standard": (10, 15),
    "long": (5, 120),
    "pretrained": (5, 10),
    "pretrained-large": (5, 10),
    "full": (20, 200),
    "paper": (100, 1600),
}
_BATCH_SIZE = 256
_LEARNING_RATES = {"muon": 0.2, "sgd": 0.1, "adamw": 3e-3}  # at that batch size
_FEWEST_STEPS_PER_EPOCH = 20


def usual_preset(chosen: Settings) -> Preset:
    """The default on a CPU, if its backbone can be had. Whoever describes a network wants that one."""
    own_images = chosen.get("data.name", Config().data.name) == "images"
    return "pretrained" if own_images and not {"model.name", "model.width", "model.frozen"} & set(chosen) else "fast"


def preset_settings(preset: Preset, chosen: Settings) -> Settings:
    """The preset's settings, with an optimiser that suits the model in `chosen`."""
    settings: Settings = flatten(_PRESETS[preset]) | {"preset": preset}
    defaults = settings_of(Config()) | settings
    merged = defaults | chosen
    model = ModelConfig(name=merged["model.name"], frozen=merged["model.frozen"])
    if model.from_hub:
        settings["model.input_size"] = PHOTO_SIDE if merged["data.name"] == "images" else merged["model.input_size"]
        settings |= {"data.image_size": (settings | chosen)["model.input_size"], "data.fit": "pad"}
    if preset == "paper":
        return settings | (_PAPER_CIFAR100 if merged["data.name"] == "cifar100" else {})
    if model.from_hub:
        thawing = _THAWING if merged["model.fine_tune"] else {}
        return settings | (_LINEAR_HEAD | thawing if model.frozen else _FINE_TUNING)
    if model.name == CUSTOM_MODEL:
        return settings | _UNKNOWN_NETWORK
    if model.name not in FAST_NETWORKS:
        return settings | _RESNET
    if preset in ("fast", "standard") and not _memorises_sooner(merged, defaults):
        settings["consistency.targets"] = "verdict"
    return settings | (_GENTLER_STAGE_TWO if preset in ("standard", "long") else {})


def _memorises_sooner(chosen: Settings, preset: Settings) -> bool:
    """Than with the preset's own network and views. It would then learn the say that wrong labels keep."""
    return (
        chosen["model.name"] != preset["model.name"]
        or chosen["model.width"] > preset["model.width"]
        or (preset["consistency.strong_clean"] and not chosen["consistency.strong_clean"])
    )


def fit_to_data(config: Config, images: int, unlabelled: int, defaults: Settings) -> Plan:
    """Fill in what was left open. Small sets get smaller batches and more epochs, or they would see too few steps."""
    stretch = min(max(math.sqrt(_USUAL_IMAGES / images), 1), 2)
    first, second = _EPOCHS[config.preset or "fast"]
    batch_size = min(max(images // _FEWEST_STEPS_PER_EPOCH, 16), _BATCH_SIZE)
    epochs = config.sieve.epochs or round(first * stretch)
    # A weak network overrules right labels, and then never learns them. But it soon memorises a small set's wrong ones.
    unsieved = first * images / _USUAL_IMAGES if config.model.name in NETWORKS else 0
    derived: Settings = {"sieve.start": min(round(unsieved / epochs, 3), 1.0)} | defaults
    derived |= {
        "sieve.epochs": epochs,
        "sieve.batch_size": batch_size,
        "consistency.epochs": round(second * stretch),
        "consistency.batch_size": round(batch_size * 0.75),
    }
    if config.model.fine_tune:
        budget = ThawedBudget(images, unlabelled if config.method == "star" else 0, config.model.input_size)
        derived |= {"consistency.epochs": budget.epochs, "consistency.batch_size": budget.clean_batch}
    settings = settings_of(config)
    # Stage two should not undo stage one, and has fewer wrong labels to be held back from.
    for stage, most, restraint in (("sieve", 1.0, 1.0), ("consistency", 0.5, 1 / 3)):
        kind = settings[f"{stage}.optimiser.kind"]
        # Even a linear head memorises a small set's wrong labels. Other heads get a penalty by cross-validation.
        untuned = config.model.frozen and (config.model.features or defaults["model.features"]) == "raw"
        decay = min(200 / math.sqrt(images), 10.0) if untuned and kind == "adamw" else 0.0
        derived[f"{stage}.optimiser.weight_decay"] = round(restraint * decay, 3)
        factor = min(math.sqrt(batch_size / _BATCH_SIZE), most)
        derived[f"{stage}.optimiser.learning_rate"] = round(factor * _LEARNING_RATES[kind], 5)
    return build_plan(settings | {name: value for name, value in derived.items() if settings[name] is None})
