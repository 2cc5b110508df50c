"""The fitted noise model, which judges labels that it was not trained on, and its file `rule.safetensors`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cores_star.common.errors import reading
from cores_star.labels.posterior import UNLABELLED, LabelPosterior
from cores_star.noise_model.class_scores import CLASSIFIERS, FittedEnsemble, Standardiser
from cores_star.noise_model.likelihood import Geometry, NoiseModel, Terms
from cores_star.noise_model.noise_fit import rate_refitted
from cores_star.noise_model.scoring import posterior_of
from cores_star.noise_model.tuning import Tuning
from cores_star.store.stacks import Stack
from cores_star.store.tensor_files import prefixed, read_tensors, section, write_tensors

_REMEDY = "Delete it, and the model is scored without judging the labels."
_MOST_REFITTED = 4000


@dataclass(frozen=True, kw_only=True)
class FittedNoiseModel:
    class_scores: FittedEnsemble
    noise: NoiseModel
    slope: float = 1.0
    offset: float = 0.0
    """What a spot check has made of the log odds."""

    def class_posterior(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.noise.class_posterior(self.class_scores(features.float()), labels)

    @torch.no_grad()
    def refitted(self, features: Stack, labels: np.ndarray) -> Self:
        """To these labels' own noise rate: a test set is often labelled with more care than the training set.

        Give them as they were before any review, which takes out the plain mistakes that betray the rest.
        """
        rows = np.flatnonzero(labels != UNLABELLED)
        rows = rows[:: 1 + len(rows) // _MOST_REFITTED]
        scores = self.class_scores(torch.as_tensor(features[rows]).float())
        return replace(self, noise=rate_refitted(self.noise, scores, torch.from_numpy(labels[rows])))

    @torch.no_grad()
    def posterior(self, features: Stack, labels: np.ndarray) -> LabelPosterior:
        def class_posterior(rows: Tensor) -> Tensor:
            return self.class_posterior(torch.as_tensor(features[rows.numpy()]), torch.from_numpy(labels[rows.numpy()]))

        return posterior_of(labels, len(self.noise.log_label_counts), class_posterior).recalibrated(
            self.slope, self.offset
        )


def save_noise_model(path: Path, model: FittedNoiseModel) -> None:
    noise, ensemble = model.noise, model.class_scores
    geometry = {name: torch.as_tensor(value) for name, value in vars(noise.geometry).items()}
    tensors = prefixed("geometry", geometry) | prefixed("terms", vars(noise.terms))
    tensors |= prefixed("standardiser", vars(ensemble.standardiser)) | {"log_label_counts": noise.log_label_counts}
    for number, weights in enumerate(ensemble.weights):
        tensors |= prefixed(f"classifier.{number}", weights)
    write_tensors(path, "rule", tensors, {"tuning": asdict(noise.tuning), "slope": model.slope, "offset": model.offset})


def load_noise_model(path: Path) -> FittedNoiseModel:
    tensors, header, _ = read_tensors(path, "rule", _REMEDY)
    with reading(path, "rule file", _REMEDY):
        noise = NoiseModel(
            geometry=Geometry(**section("geometry", tensors)),  # type: ignore[arg-type]
            terms=Terms(**section("terms", tensors)),
            log_label_counts=tensors["log_label_counts"],
            tuning=Tuning(**header["tuning"]),
        )
        weights = [section(f"classifier.{number}", tensors) for number in range(len(CLASSIFIERS))]
        ensemble = FittedEnsemble(Standardiser(**section("standardiser", tensors)), weights)
        return FittedNoiseModel(class_scores=ensemble, noise=noise, slope=header["slope"], offset=header["offset"])
