"""A finished run's findings, as the report and the other outputs read them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cores_star.data.dataset import TrainingData
from cores_star.labels.annotator import Annotator
from cores_star.labels.doubts import posterior_doubts
from cores_star.labels.posterior import LabelPosterior
from cores_star.labels.rates import Rate
from cores_star.labels.spot_check import draw
from cores_star.models.operating_point import OperatingPoint
from cores_star.models.pooling import DESCRIPTIONS
from cores_star.report.decision_rates import decision_rates
from cores_star.report.finding import Finding
from cores_star.report.held_out import HeldOutScore
from cores_star.settings.additions import method_in_words
from cores_star.settings.config import Config

_LEAST_GAIN = 0.05  # of the way from guessing to perfect


@dataclass(frozen=True, kw_only=True)
class Outcome:
    config: Config
    data: TrainingData
    posterior: LabelPosterior
    history: list[dict[str, Any]]
    score_meaning: str
    sieved: bool
    accuracy_range: tuple[float, float] | None = None
    """On new images, by cross-validation."""
    agreement: float | None = None
    """Without held-out images: the balanced accuracy on the training images, against their given labels."""
    findings: dict[str, Finding] = field(default_factory=dict)
    typicality: np.ndarray | None = None
    """How like its class each kept image is."""
    held_out: HeldOutScore | None = None
    head: dict[str, Any] = field(default_factory=dict)
    """What cross-validation chose for a frozen backbone."""
    annotators: list[Annotator] = field(default_factory=list)
    label_next: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    operating_point: OperatingPoint | None = None
    left_to_a_person: float | None = None
    """By it, out of fold."""
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def spot_check(self) -> np.ndarray:
        return draw(self.posterior, self.data.trusted, self.config.seed)

    @cached_property
    def decision_rates(self) -> dict[str, Rate]:
        """On the held-out images."""
        point, held = self.operating_point, self.held_out
        if not point or not held or held.decided is None:
            return {}
        return decision_rates(point, held.decided, held.posterior.labels, self.data.class_names, held.rate)

    @property
    def expected_wrong(self) -> float:
        """How many labels. A rule without probabilities has only its flags to go by."""
        rate = self.posterior.estimated_noise_rate
        return float(self.posterior.flagged.sum() if rate is None else rate * self.posterior.labelled.sum())

    @property
    def method_in_words(self) -> str:
        return method_in_words(self.config)

    @property
    def head_in_words(self) -> str:
        head = self.head
        rare = "rare classes as they come" if not head["balance"] else f"rare classes lifted by {head['balance']:.0%}"
        tuned = "; fine-tuned" * head["fine_tuned"]
        return f"{DESCRIPTIONS[head['features']]}; penalty {head['penalty']:.2g}; {rare}{tuned}"

    @property
    def may_have_learnt_the_noise(self) -> bool:
        return not (self.config.model.frozen or self.sieved)

    @cached_property
    def remarks(self) -> dict[int, str]:
        """The audit's reasons to drop an image, by row, unless a person has kept it."""
        merged, names = dict[int, str](), self.data.names if self.data.decisions else ()
        for row, remark in (item for finding in self.findings.values() for item in finding.remarks.items()):
            if not names or names[row] not in self.data.decisions:
                merged[row] = f"{merged[row]}; {remark}" if row in merged else remark
        return merged

    @property
    def class_accuracy(self) -> dict[str, float]:
        return self.history[-1].get("class_accuracy", {})

    @property
    def cautions(self) -> list[str]:
        found = list(self.warnings)
        if "quality" in self.findings and (blank := self.findings["quality"].metrics["blank"]) > len(self.data) / 2:
            found.append(
                f"{blank:,} of {len(self.data):,} images are blank as they were read. Look at them in the report; "
                "if the files are not blank, set --data.pixel_range."
            )
        mirrored = " If a mirror image would be of another class, add --augment.no_flip." * self.config.augment.flip
        if self._no_better_than_guessing():
            found.append(
                "The model is no better than chance, so its flags mean nothing. Check that the labels belong to these "
                "images; then try --preset pretrained, more epochs or a lower learning rate." + mirrored
            )
        else:
            preset = "pretrained-large" if self.config.model.frozen else "pretrained"
            found += posterior_doubts(
                self.posterior, f"Try --preset {preset}, another --model.name, or more images.{mirrored}"
            )
        return found

    def _no_better_than_guessing(self) -> bool:
        """By balanced accuracy, on the held-out images if there are any. Luck can add two standard errors."""
        if held := self.data.held_out:
            accuracy, sizes = self.history[-1].get("balanced_accuracy"), np.bincount(held.labels)
        else:
            accuracy, sizes = self.agreement, np.bincount(self.data.labels[self.data.labelled])
        chance = 1 / max(int(np.count_nonzero(sizes)), 2)
        luck = 2 * chance * np.sqrt(chance * (1 - chance) * (1 / sizes[sizes > 0]).sum())
        bar = chance + np.clip(luck, _LEAST_GAIN * chance, (1 - chance) / 2)
        evidence = self.posterior.evidence
        return (accuracy is not None and accuracy <= bar) or (evidence is not None and evidence < _LEAST_GAIN)
