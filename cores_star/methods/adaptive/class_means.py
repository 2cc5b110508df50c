"""A second opinion on frozen features: how like each class an image is, with its own label left out.

Even a linear head memorises a small set, and then vouches for every label. Class means without the image cannot.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.methods.adaptive.posterior import fit_noise_model
from cores_star.methods.adaptive.tuning import TUNING, Tuning


class ClassMeans:
    def __init__(self, features: Tensor, tuning: Tuning = TUNING) -> None:
        self.tuning = tuning
        count, size = features.shape
        features = F.layer_norm(features.float(), (size,))
        features = features - features.mean(0)
        covariance = features.T @ features / count
        floor = (tuning.shrinkage + tuning.shrinkage_by_size * size / count) * covariance.diagonal().mean().clamp(
            min=1e-12
        )
        root = torch.linalg.cholesky(covariance + floor * torch.eye(size, device=features.device))
        self.directions = F.normalize(torch.linalg.solve_triangular(root, features.T, upper=False).T)
        self.say = 1 / (1 + math.sqrt(count / tuning.equal_say_at))

    def similarities(self, memberships: Tensor) -> Tensor:
        """[images, classes]: the cosine between each image and the mean of each class's other members."""
        sums = memberships.T @ self.directions
        products = self.directions @ sums.T - memberships
        squared_lengths = sums.square().sum(1) - 2 * memberships * products - memberships.square()
        return products / squared_lengths.clamp(min=1e-6).sqrt()

    def blend(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The logits, drawn towards the similarities. The fewer the images, the further."""
        noise = fit_noise_model(logits, labels, self.tuning.class_mean_em_steps, self.tuning)
        opinion = self.similarities(noise.posterior(logits, labels))
        opinion = opinion - opinion.mean(1, keepdim=True)
        return logits.lerp(opinion * logits.std(1).mean() / opinion.std(1).mean().clamp(min=1e-6), self.say)
