"""A frozen backbone's features for a benchmark. They go through the product's cache, so each image is embedded once."""

import contextlib
import io

import numpy as np
import torch

from cores_star.data.dataset import TrainingData
from cores_star.engine.features import FeatureCache
from cores_star.engine.runtime import open_runtime
from cores_star.models.building import build_classifier
from cores_star.run.resolve import make_plan, resolve_run
from cores_star.settings.flat import Settings
from cores_star.store.stacks import Stack


class Backbone:
    def __init__(self, data: TrainingData, settings: Settings) -> None:
        """`settings` choose the model and its input size."""
        flags = {"preset": "pretrained", "threads": torch.get_num_threads()} | settings
        config = resolve_run({"data.name": "arrays"}, flags, None, None, False)
        self.plan = make_plan(config, len(data), data.classes)
        with open_runtime(self.plan) as runtime, contextlib.redirect_stdout(io.StringIO()):
            self.classifier = build_classifier(self.plan, data, "sieve").to(runtime.device)
            self.cache = FeatureCache(self.classifier, runtime)

    def features(self, images: Stack) -> np.ndarray:
        return self.cache.views(images, self.plan.model.embedding).features[:]
