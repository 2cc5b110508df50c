"""The request: every setting, with its help text and its valid range. presets.py changes these defaults."""

import re
from dataclasses import field
from typing import Annotated, Literal

from tyro.conf import Suppress

from cores_star.common.errors import CoresStarError
from cores_star.settings.choices import CUSTOM_MODEL, NETWORKS
from cores_star.settings.section import Section, section

Preset = Literal["paper", "full", "standard", "fast", "pretrained", "pretrained-large", "long"]
NoiseKind = Literal["none", "instance", "instance-classwise", "symmetric", "pair"]
RATE_KINDS = ("recall", "precision")
_RATE = re.compile(r"\s*(.+?)\s*=\s*(\d*\.?\d+)\s*(%?)\s*(?:,|$)")


def _within(flag: str, value: float | None, low: float, high: float, *, below: bool = False) -> None:
    if value is not None and not (low <= value and (value < high if below else value <= high)):
        raise CoresStarError(f"--{flag} must be in [{low}, {high}{')' if below else ']'}, not {value}.")


@section
class DataConfig(Section):
    """Which images and labels to train on."""

    name: Annotated[Literal["digits", "cifar10", "cifar100", "images", "arrays"], Suppress] = "images"
    layout: Annotated[str | None, Suppress] = None
    """The published set that a recipe is for. It then refuses to take folders for classes."""
    root: str | None = None
    """CIFAR's parent folder, a folder of class folders or of train and test folders, or a table or list of images."""
    images: str | None = None
    """The folder that a table's paths or ids refer to. None: the table's own, or the one near it that has them."""
    test: str | None = None
    """Held-out images, as a folder or a table. They are only ever scored."""
    test_images: str | None = None
    """The folder that that table's paths refer to. None: --data.images, or the one near the table that has them."""
    labels: str | None = None
    """FILE[:KEY] with noisy labels by position (.pt, .npy, .npz). Turns synthetic noise off."""
    review: str | None = None
    """Decisions exported from a report. Confirmed labels are trusted, and dropped images left out."""
    limit: int | None = None
    """Train on a seeded subset of this many images."""
    holdout: float = 0.0
    """Share of own images to hold out when there is no test set. Their labels are noisy too."""
    copies_together: bool = True
    """Hold out near copies together, so that none is both trained on and scored."""
    seed: int | None = None
    """Seed of the noise, the subset and the held-out share. None: --seed."""
    image_size: int = 32
    """Own images are resized to a square of this side."""
    fit: Literal["stretch", "pad"] = "stretch"
    """How they become square. The presets pad for a hub backbone, which expects undistorted pictures."""
    path_column: str | None = None
    """The table's column of image paths, by name or by position from 1. None: recognised."""
    label_column: str | None = None
    """The table's column of labels, likewise."""
    part_column: str | None = None
    """The table's column that says train, val or test. None: one named split, subset or set. Empty: no parts."""
    group_column: str | None = None
    """The table's column that names each image's patient, video or batch. A group is never split for scoring."""
    annotator_column: str | None = None
    """The table's column that says who gave each label, with a row for each vote. None: recognised. Empty: none."""
    sheet: str | None = None
    """The workbook's sheet. None: the only one with paths and labels."""
    encoding: str | None = None
    """The table's text encoding, such as cp1251. None: detected."""
    class_names: str | None = None
    """A file that names numeric labels, one a line, from 0."""
    class_level: int | None = None
    """Which folder names the class: 1 is the top one, -1 the innermost. None: found and announced."""
    unlabelled_folder: str = "no_label"
    """A folder of this name is no class, as in CVAT's export. Empty: none."""
    unknown: str = ""
    """Labels that mean "no label", separated by commas."""
    joined_tags: bool = False
    """Take a cell with several tags, such as cat|dog, for a class of its own."""
    include: str = "*"
    """Read only images whose path matches one of these patterns, separated by commas."""
    exclude: str = ""
    """Leave out images whose path matches one of these, such as '*_mask.png,*/masks/*'."""
    pixel_range: str | None = None
    """LOW:HIGH, black and white in images of over 8 bits; or per-image. None: one range that fits the set."""
    pages: Literal["first", "channels"] | None = None
    """What to read of a TIFF file with several pages: the first, or up to three as channels. None: stop and ask."""
    alpha: Literal["transparency", "ignored"] | None = None
    """What a fourth channel is. None: transparency, unless it looks like a measurement, when the run stops and asks."""
    skip_unreadable: bool = False
    """Leave out missing and unreadable images instead of stopping."""

    def _check(self) -> None:
        _within("data.limit", self.limit, 2, 10**9)
        _within("data.holdout", self.holdout, 0, 0.5)
        if self.class_level == 0:
            raise CoresStarError("--data.class_level counts from 1 for the top folder, or from -1 for the innermost.")
        _within("data.image_size", self.image_size, 8, 1024)
        _within("data.seed", self.seed, 0, 2**63, below=True)


@section
class NoiseConfig(Section):
    """Synthetic label noise, for experiments."""

    kind: NoiseKind = "none"
    """How labels are corrupted."""
    rate: float = 0.4
    """The share of labels that become wrong."""

    def _check(self) -> None:
        _within("noise.rate", self.rate, 0, 1, below=True)


@section
class ModelConfig(Section):
    """The network."""

    name: str = "fastnet"
    """fastnet, fastresnet, resnet18, resnet34, or a timm or transformers backbone by hub name or local folder."""
    width: int = 32
    """Channels of the first block of fastnet or fastresnet. The cost grows with its square."""
    frozen: bool = False
    """Train only a linear head on the backbone's cached features."""
    input_size: int = 98
    """A hub backbone sees images resized to this side. The presets take 224 for own images."""
    embedding: Literal["fp32", "bf16", "int8"] | None = None
    """A frozen backbone's arithmetic for the training images. None: the fastest that the device has."""
    features: Literal["auto", "output", "patches", "layers", "raw"] | None = None
    """What a frozen backbone gives the head. output: its own. patches: also the last block's mean and maximum. layers:
    also two middle blocks'. auto: the best by cross-validation. raw: output, not whitened. None: by the set's size."""
    fine_tune: bool | None = None
    """The thorough effort, of up to an hour on two cores: stage two unfreezes the backbone. None: on a GPU."""
    thawed_blocks: int | None = 4
    """How many of its last blocks. None: all of it."""
    mirror: bool = True
    """Predict from each image and its mirror image, unless flips are off or the backbone is frozen."""

    def _check(self) -> None:
        _within("model.width", self.width, 4, 1024)
        _within("model.thawed_blocks", self.thawed_blocks, 1, 1000)
        _within("model.input_size", self.input_size, 16, 1024)
        if self.frozen and not self.from_hub:
            raise CoresStarError(
                f"{self.name} has no pretrained weights to freeze. Give --model.name a hub backbone, "
                "such as facebook/dinov2-small, or use another preset."
            )

    @property
    def from_hub(self) -> bool:
        return self.name not in (*NETWORKS, CUSTOM_MODEL)

    @property
    def kind(self) -> str:
        """A name in MODEL_KINDS."""
        if not self.from_hub:
            return self.name
        if not self.frozen:
            return "backbone"
        return "fine-tuned" if self.fine_tune else "frozen"


@section
class AugmentConfig(Section):
    """The weak and strong views."""

    policy: Literal["autoaugment", "randaugment"] = "randaugment"
    """Where the strong view's operations come from."""
    padding: float = 0.0625
    """How far a crop may shift, as a share of the side."""
    cutout: float = 0.25
    """Side of the strong view's cutout, as a share of the image's."""
    flip: bool = True
    """Mirror images at random. Turn it off for digits and text."""

    def _check(self) -> None:
        _within("augment.padding", self.padding, 0, 0.5)
        _within("augment.cutout", self.cutout, 0, 1, below=True)


@section
class OptimiserConfig(Section):
    """A stage's optimiser and schedule."""

    kind: Literal["sgd", "adamw", "muon"] = "muon"
    """muon suits fastnet and fastresnet only."""
    learning_rate: float | None = None
    """The peak rate. None: from the optimiser and the number of images."""
    momentum: float = 0.6
    """Nesterov momentum of sgd and muon."""
    weight_decay: float | None = None
    """Of sgd and adamw. None: 0."""
    schedule: Literal["step", "cosine", "linear"] = "linear"
    """step divides the rate by 10 halfway; the others end at 0."""
    warmup: float = 0.05
    """Share of the stage over which the rate rises."""
    clip: float | None = None
    """Largest gradient norm."""
    average: float = 0.0
    """The weights are averaged over this share of the stage. The average is the stage's result, and in stage two the
    teacher that predicts the weak views. 0: no average."""

    def check(self, stage: str) -> None:
        _within(f"{stage}.optimiser.learning_rate", self.learning_rate, 0, float("inf"), below=True)
        _within(f"{stage}.optimiser.momentum", self.momentum, 0, 1, below=True)
        _within(f"{stage}.optimiser.weight_decay", self.weight_decay, 0, 1000)
        _within(f"{stage}.optimiser.warmup", self.warmup, 0, 1, below=True)
        _within(f"{stage}.optimiser.clip", self.clip, 1e-6, 1e6)
        _within(f"{stage}.optimiser.average", self.average, 0, 1)


@section
class SieveConfig(Section):
    """Stage one. Its batch size, views and optimiser also serve the baselines."""

    rule: str = "adaptive"
    """A name in methods.registry.RULES."""
    epochs: int | None = None
    """None: from the preset and the number of images."""
    batch_size: int | None = None
    """Over all processes. None: from the preset and the number of images."""
    beta: float | None = None
    """Full strength of the regulariser; 0 gives the CE sieve. None: 0.3, or more under the paper's rule."""
    regulariser: Literal["confidence", "entropy"] = "confidence"
    """entropy is the poster's comparison."""
    prior_power: float = 1.0
    """The regulariser's label frequencies are raised to this power."""
    ramp_start: float = 0.1
    """Share of the stage after which beta starts to rise."""
    ramp_end: float = 0.4
    """Share of the stage at which beta is fully on."""
    start: float = 0.2
    """Share of the stage after which samples can be rejected."""
    class_thresholds: bool = True
    """Give each class a threshold of its own, in the sieve and in re-scoring, so that none is sieved away."""
    strong_views: bool = False
    """Train on strong views instead of weak ones, which puts off memorising."""
    split_at: float = 1.0
    """Share of the stage at which the split is taken."""
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)

    def _check(self) -> None:
        _within("sieve.epochs", self.epochs, 1, 10**6)
        _within("sieve.batch_size", self.batch_size, 2, 10**6)
        _within("sieve.beta", self.beta, 0, 10**4)
        _within("sieve.prior_power", self.prior_power, 0, 1)
        _within("sieve.ramp_start", self.ramp_start, 0, 1)
        _within("sieve.ramp_end", self.ramp_end, self.ramp_start, 1)
        _within("sieve.start", self.start, 0, 1)
        _within("sieve.split_at", self.split_at, 0, 1)
        self.optimiser.check("sieve")


@section
class ConsistencyConfig(Section):
    """Stage two."""

    epochs: int | None = None
    """Passes over the clean samples. None: from the preset and the number of images."""
    batch_size: int | None = None
    """The clean batch, over all processes. The corrupted batch follows from the split."""
    weight: float | None = None
    """Weight of the consistency loss. None: from the split."""
    temperature: float = 0.5
    """The weak view's logits are divided by this, which sharpens the target. 1: as in the paper."""
    label_weight: float = 1.0
    """The target is multiplied by P(given label | class) to this power. 0: the label is unused, as in the paper."""
    aligned: bool = True
    """At each re-scoring, shift the logits so that the predicted classes have their estimated sizes."""
    warm_start: bool = True
    """Start from stage one's weights."""
    strong_clean: bool = False
    """Give the clean batch the strong view instead of the weak one."""
    reviews: int = 3
    """How often every label is re-scored, and the split drawn again. 0: the split stays, as in the paper."""
    tolerance: float | None = None
    """Re-scoring rejects a label whose logit trails the best class's by more than this. None: from the preset and
    the number of images."""
    optimiser: OptimiserConfig = field(default_factory=OptimiserConfig)

    def _check(self) -> None:
        _within("consistency.epochs", self.epochs, 1, 10**6)
        _within("consistency.batch_size", self.batch_size, 2, 10**6)
        _within("consistency.weight", self.weight, 0, 1000)
        _within("consistency.temperature", self.temperature, 0.05, 10)
        _within("consistency.label_weight", self.label_weight, 0, 10)
        _within("consistency.tolerance", self.tolerance, 0, 100)
        _within("consistency.reviews", self.reviews, 0, 10**6)
        self.optimiser.check("consistency")


@section
class RequireConfig(Section):
    """What the model's decisions must achieve. Images that it cannot decide so well are left to a person."""

    recall: str = ""
    """Such as crack=0.98, to miss at most 2% of the cracks. Several are separated by commas."""
    precision: str = ""
    """Such as crack=0.9, for nine in ten of the alarms to be right."""
    error: float | None = None
    """The share of all decisions that may be wrong."""

    def _check(self) -> None:
        _within("require.error", self.error, 1e-6, 1, below=True)
        for kind in RATE_KINDS:
            self.rates(kind)

    def rates(self, kind: str) -> dict[str, float]:
        """By class name."""
        text = getattr(self, kind)
        found = {name: float(rate) / (100 if per_cent else 1) for name, rate, per_cent in _RATE.findall(text)}
        if _RATE.sub("", text).strip() or not all(0 < rate < 1 for rate in found.values()):
            raise CoresStarError(
                f"--require.{kind} takes CLASS=RATE, with a rate between 0 and 1, such as crack=0.98; not {text!r}."
            )
        return found

    @property
    def allowed_errors(self) -> list[float]:
        """The share of mistakes that each requirement leaves room for."""
        missed = [1 - rate for kind in RATE_KINDS for rate in self.rates(kind).values()]
        return [*missed, self.error] if self.error else missed

    @property
    def asked(self) -> bool:
        return bool(self.allowed_errors)


@section
class Config(Section):
    """All that decides a run's result."""

    preset: Preset | None = None
    """paper: the authors' settings. full: a wide network, for a GPU. fast: a small one, for a CPU. standard: a wider
    one, trained for longer. long: a deeper one, for hours. pretrained: a frozen hub backbone; pretrained-large: a
    better and slower one. None: pretrained for own images; otherwise full on a GPU, and fast on a CPU or with
    --model.width alone."""
    method: str = "star"
    """A name in methods.registry.METHODS."""
    seed: int = 0
    """Seed of the weights, the order and the augmentation."""
    assumed_noise: float = 0.4
    """The share of wrong labels that co-teaching is told. No other method asks for it."""
    budget: int = 200
    """How many images to list in label_next.csv: those whose labels, from a person, would help the model most."""
    split: str | None = None
    """Run stage two alone, from a split.npz or the authors' *_noise_pred.npy."""
    mixed_precision: Literal["no", "fp16", "bf16"] | None = None
    """None: the launcher's choice. Failing that, bf16 where the device has it, and fp16 on an older GPU; but no for
    the paper preset, a frozen backbone's head and your own network."""
    accumulation: int = 1
    """Cut each batch into this many parts to save memory."""
    sync_batchnorm: bool = False
    """Share BatchNorm statistics between GPUs."""
    capture: bool = False
    """Record the training step as a CUDA graph, which then runs without Python. The self-test checks it."""
    compile: bool = False
    """Train through torch.compile."""
    threads: int | None = None
    """CPU threads per process. None: all cores, shared between the processes."""
    checkpoint_seconds: float = 100.0
    """How often a checkpoint is written."""
    log_with: str = "tensorboard"
    """Trackers that Accelerate knows, such as mlflow or wandb, separated by commas. TensorBoard's log stays."""
    data: DataConfig = field(default_factory=DataConfig)
    noise: NoiseConfig = field(default_factory=NoiseConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    sieve: SieveConfig = field(default_factory=SieveConfig)
    consistency: ConsistencyConfig = field(default_factory=ConsistencyConfig)
    require: RequireConfig = field(default_factory=RequireConfig)
    requested: Annotated[frozenset[str], Suppress] = frozenset()
    """No setting, but the names of those that the user chose. The others follow from the preset and the data."""

    def _check(self) -> None:
        _within("seed", self.seed, 0, 2**63, below=True)
        _within("assumed_noise", self.assumed_noise, 0, 1, below=True)
        _within("budget", self.budget, 0, 10_000)
        _within("accumulation", self.accumulation, 1, 1024)
        _within("checkpoint_seconds", self.checkpoint_seconds, 0, 10**9)
        _within("threads", self.threads, 1, 1024)

    @property
    def data_seed(self) -> int:
        return self.seed if self.data.seed is None else self.data.seed
