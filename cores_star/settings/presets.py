"""The presets, as tables of what they change from the defaults in config.py, and their scaling to the data."""

import math
from dataclasses import replace

from cores_star.settings.config import Config, ModelConfig, Preset
from cores_star.settings.fine_tuning_budget import PHOTO_SIDE, FineTuningBudget
from cores_star.settings.flat import Settings, build_plan, flatten, settings_of
from cores_star.settings.plan import Plan

# Epochs and tolerances are those for 50,000 images.
PRESETS: dict[Preset, Settings] = {
    "fast": {
        "model": {"name": "fastnet", "width": 48},
        "sieve": {"epochs": 3, "ramp_start": 0.2},
        "consistency": {"epochs": 8, "reviews": 3, "tolerance": 5.0},
    },
    "standard": {
        "model": {"name": "fastnet", "width": 64},
        "sieve": {"epochs": 6},
        "consistency": {"epochs": 18, "reviews": 6, "tolerance": 5.0},
    },
    "long": {
        "model": {"name": "fastresnet", "width": 48},
        "sieve": {"epochs": 10, "strong_views": True},
        "consistency": {"epochs": 110, "reviews": 30, "strong_clean": True},
    },
    "full": {
        "data": {"image_size": 64},
        "model": {"name": "fastresnet", "width": 128},
        "augment": {"policy": "autoaugment", "padding": 0.125, "cutout": 0.5},
        "sieve": {"epochs": 20, "batch_size": 512, "strong_views": True},
        "consistency": {"epochs": 200, "reviews": 50, "strong_clean": True},
    },
    # The authors' settings, with every addition off. They are not scaled, and suit no other optimiser.
    "paper": {
        "model": {"name": "resnet34", "mirror": False},
        "augment": {"policy": "autoaugment", "padding": 0.125, "cutout": 0.5},
        "sieve": {
            "rule": "paper",
            "epochs": 100,
            "batch_size": 64,
            "beta": 2.0,
            "start": 0.31,
            "split_at": 0.4,
            "class_thresholds": False,
            "optimiser": {"kind": "sgd", "learning_rate": 0.1, "momentum": 0.0, "schedule": "step", "warmup": 0.0},
        },
        "consistency": {
            "epochs": 1600,
            "batch_size": 320,
            "temperature": 1.0,
            "label_weight": 0.0,
            "aligned": False,
            "warm_start": False,
            "strong_clean": True,
            "reviews": 0,
            "optimiser": {
                "kind": "sgd",
                "learning_rate": 0.3,
                "momentum": 0.9,
                "weight_decay": 5e-4,
                "schedule": "cosine",
                "warmup": 120 / 1600,
                "clip": 5.0,
            },
        },
    },
    # `input_size` is for small pictures, whose sets are large. The epochs are for the baselines: star solves its head.
    "pretrained": {
        "model": {"name": "facebook/dinov2-small", "frozen": True, "input_size": 98},
        "sieve": {"epochs": 5},
        "consistency": {"epochs": 10, "reviews": 1},
    },
    "pretrained-large": {
        "model": {"name": "facebook/dinov2-base", "frozen": True, "input_size": 168},
        "sieve": {"epochs": 5},
        "consistency": {"epochs": 10, "reviews": 1},
    },
}
# The authors released nothing for CIFAR-100. These follow the same group's later code, UCSC-REAL/CAL.
_PAPER_CIFAR100 = {
    "sieve.beta": 10.0,
    "sieve.prior_power": 0.5,
    "sieve.batch_size": 128,
    "sieve.optimiser.weight_decay": 5e-4,
}

# Outside the paper preset, the kind of model chooses the optimisers of stage one and stage two.
_MUON: Settings = {"kind": "muon"}
_SGD: Settings = {"kind": "sgd", "momentum": 0.9, "weight_decay": 5e-4, "clip": 5.0}
_ADAMW: Settings = {"kind": "adamw", "weight_decay": 0.05}
_HEAD: Settings = {"kind": "adamw", "learning_rate": 1e-2}
_OPTIMISERS: dict[str, tuple[Settings, Settings]] = {
    "fastnet": (_MUON, _MUON),
    "fastresnet": (_MUON, _MUON),
    "resnet18": (_SGD, _SGD),
    "resnet34": (_SGD, _SGD),
    "custom": (_ADAMW, _ADAMW),
    "backbone": (_ADAMW | {"learning_rate": 1e-4}, _ADAMW | {"learning_rate": 1e-4}),
    "frozen": (_HEAD, _HEAD),
    # The head is solved already, and self-supervised features are easily spoilt.
    "fine-tuned": (_HEAD, _ADAMW | {"learning_rate": 3e-5, "warmup": 0.1, "clip": 1.0}),
}
# Of the two stages, at the usual batch size. Stage two's is lower, so as not to undo stage one.
_LEARNING_RATES = {"muon": (0.07, 0.05), "sgd": (0.1, 0.05), "adamw": (3e-3, 1.5e-3)}
_TEACHER_AVERAGE = 0.03
USUAL_TOLERANCE = 1.5  # unless a preset is so short that its network underfits
_CLASSES_FITTED: dict[Preset | None, int] = {"standard": 20}  # with no more than these, it does not underfit
_BETA = 0.3  # a stronger regulariser makes hard images look mislabelled, which costs accuracy on right labels

_STAGES = ("sieve", "consistency")
_EPOCHS = ("sieve.epochs", "consistency.epochs")
_SCALED = (*_EPOCHS, "sieve.batch_size", "consistency.tolerance")
_USUAL_IMAGES, _USUAL_BATCH, _FEWEST_STEPS_AN_EPOCH = 50_000, 256, 20
_MOST_POOLED = 100_000  # all the features to choose from take seven times the room


def usual_preset(chosen: Settings) -> Preset:
    """The default on a CPU, if its backbone can be had. Whoever describes a network wants that one."""
    own_images = chosen.get("data.name", Config().data.name) == "images"
    return "pretrained" if own_images and not {"model.name", "model.width", "model.frozen"} & set(chosen) else "fast"


def preset_settings(preset: Preset, chosen: Settings) -> Settings:
    """What the preset sets before the data is known. `chosen` may name another model, which gets its own optimiser."""
    settings: Settings = flatten(PRESETS[preset]) | {"preset": preset}
    merged = settings_of(Config()) | settings | chosen
    model = ModelConfig(name=merged["model.name"], frozen=merged["model.frozen"], fine_tune=merged["model.fine_tune"])
    if model.from_hub:
        settings["model.input_size"] = PHOTO_SIDE if merged["data.name"] == "images" else merged["model.input_size"]
        settings |= {"data.image_size": (settings | chosen)["model.input_size"], "data.fit": "pad"}
    if preset == "paper":
        return settings | (_PAPER_CIFAR100 if merged["data.name"] == "cifar100" else {})
    for stage, optimiser in zip(_STAGES, _OPTIMISERS[model.kind], strict=True):
        settings |= flatten(optimiser, f"{stage}.optimiser.")
    settings["consistency.optimiser.average"] = _TEACHER_AVERAGE
    return {name: value for name, value in settings.items() if name not in _SCALED}


def scaled_to_data(
    config: Config, images: int, unlabelled: int, classes: int, machine: Settings, processes: int
) -> Plan:
    """Fill in what is still open. `images` counts the labelled ones, and `machine` holds what the hardware decides.

    A small set gets smaller batches and up to twice the epochs, or it would see too few steps. It is memorised
    sooner, so it also gets a tighter sieve. Each of several `processes` gets a whole batch, if the set allows.
    """
    preset = flatten(PRESETS[config.preset or "fast"])
    stretch = min(max(math.sqrt(_USUAL_IMAGES / images), 1), 2)
    usual_batch = preset.get("sieve.batch_size", _USUAL_BATCH)
    batch_size = min(max(images // _FEWEST_STEPS_AN_EPOCH, 16), usual_batch * processes)
    underfits = classes > _CLASSES_FITTED.get(config.preset, 0)
    tolerance = preset.get("consistency.tolerance", USUAL_TOLERANCE) if underfits else USUAL_TOLERANCE
    derived: Settings = machine | {name: round(preset[name] * stretch) for name in _EPOCHS}
    derived |= {
        "model.features": "raw" if not config.model.frozen else "auto" if images <= _MOST_POOLED else "output",
        "model.fine_tune": False,
        "sieve.beta": _papers_beta(config, classes) if config.sieve.rule == "paper" else _BETA,
        "sieve.batch_size": batch_size,
        "consistency.tolerance": max(round(tolerance * min(images / _USUAL_IMAGES, 1), 2), USUAL_TOLERANCE),
        "consistency.batch_size": round(batch_size * 0.75),  # the corrupted batch comes on top
    }
    if config.model.kind == "fine-tuned":
        budget = FineTuningBudget(images, unlabelled if config.method == "star" else 0, config.model.input_size)
        derived |= {"consistency.epochs": budget.epochs, "consistency.batch_size": budget.clean_batch}
    settings = settings_of(config)
    for number, stage in enumerate(_STAGES):
        kind = settings[f"{stage}.optimiser.kind"]
        # The rate follows the batch, unless the user has fixed that. Muon's steps have a fixed length, so only
        # having fewer of them than the preset's calls for longer ones.
        batch = batch_size if settings[f"{stage}.batch_size"] is None else min(batch_size, usual_batch)
        factor = math.sqrt(max(batch / usual_batch, 1) if kind == "muon" else batch / _USUAL_BATCH)
        derived[f"{stage}.optimiser.learning_rate"] = round(factor * _LEARNING_RATES[kind][number], 5)
        derived[f"{stage}.optimiser.weight_decay"] = 0.0
    plan = build_plan(settings | {name: value for name, value in derived.items() if settings[name] is None})
    return replace(plan, requested=config.requested)


def _papers_beta(config: Config, classes: int) -> float:
    """The paper's rule rejects only what the regulariser has floored: a class with a probability below beta / K."""
    beta = min(classes / 5, max(2.0, classes / 10))  # 2 for 10 classes, 10 for 100
    # In so short a stage it is at full strength after one epoch, when more would collapse a whole network.
    return min(beta, 2.0) if config.preset == "fast" and not config.model.frozen else beta
