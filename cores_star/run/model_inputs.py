"""A run's classifier joined to its training images: on pixels, or on the chosen features of a frozen backbone."""

import copy
from pathlib import Path

from torch import Tensor, nn

from cores_star.common.console import say
from cores_star.common.errors import CoresStarError
from cores_star.data.dataset import TrainingData
from cores_star.engine.features import FeatureCache
from cores_star.engine.inputs import FrozenInputs, Inputs
from cores_star.engine.runtime import Runtime
from cores_star.methods.stage_transfer import earlier_splits
from cores_star.models.backbones import hub_revision
from cores_star.models.building import build_classifier
from cores_star.models.pooling import DESCRIPTIONS
from cores_star.run.feature_choice import FeatureChoice, choose_features, load_choice, save_choice
from cores_star.settings.plan import Plan
from cores_star.store.config_file import read_config
from cores_star.store.run_folder import RunFolder, chosen_features
from cores_star.store.tensor_files import digest


class ModelInputs:
    """Making one is quick, and checks the model. `open` does the long work."""

    def __init__(
        self, plan: Plan, data: TrainingData, network: nn.Module | None, out: Path | None, runtime: Runtime
    ) -> None:
        self.plan, self.data, self.runtime = plan, data, runtime
        self.initial = copy.deepcopy(network.state_dict()) if network is not None else None
        self.classifier = self.widest = build_classifier(plan, data, "sieve", network).to(runtime.device)
        self.choice: FeatureChoice | None = None
        self.backbone: dict[str, str | None] | None = None
        """Which weights a pretrained model came with."""
        if plan.model.from_hub:
            weights = (self.classifier.encoder if plan.model.frozen else self.classifier.network).state_dict()
            self.backbone = {"revision": hub_revision(plan.model.name), "digest": digest(weights)}
        if plan.model.frozen:
            self.cache = FeatureCache(self.classifier, runtime)
            self.key = f"{self.cache.home.name} {plan.model.features}"
            # Weights that were trained on one projection are of no use on another.
            saved = next(filter(Path.exists, map(chosen_features, earlier_splits(plan, out))), None)
            if saved and (choice := load_choice(saved)).backbone == self.key:
                self._take(choice)

    def check_same_backbone(self, folder: RunFolder) -> None:
        """Of a run that is resumed. Earlier releases noted it only with their choice of features."""
        recorded = read_config(folder.config)[1].get("backbone") if folder.config.exists() else None
        if recorded and self.backbone:
            differs = recorded["digest"] != self.backbone["digest"]
        else:
            differs = self.plan.model.frozen and not self.choice and chosen_features(folder.split).exists()
        if differs:
            revision = f" (revision {recorded['revision']})" if recorded and recorded["revision"] else ""
            raise CoresStarError(
                f"Cannot resume {folder.path}: the weights of {self.plan.model.name} are not those that it started "
                f"with{revision}. Put those back, or start a new run with another --out."
            )

    def _take(self, choice: FeatureChoice) -> None:
        self.choice, self.classifier = choice, self.widest.projecting(choice.pooling, choice.projection)

    def open(self, folder: RunFolder) -> Inputs:
        plan, data = self.plan, self.data
        if not plan.model.frozen:
            return self._on_pixels()
        pooled = self.cache.views(data.images, plan.model.embedding)
        if (asked := plan.model.features) != "raw":
            choice = self.choice or self.runtime.on_main(
                lambda: choose_features(pooled.stored, data, self.widest, asked, self.key)
            )
            self._take(choice)
            self.runtime.on_main(lambda: save_choice(chosen_features(folder.split), choice))
            say(f"Features: {DESCRIPTIONS[choice.pooling]}.")
        self.initial = copy.deepcopy(self.classifier.network.state_dict())
        return FrozenInputs(
            **vars(self._on_pixels()),
            embed=lambda images, precision: pooled if images is data.images else self.cache.views(images, precision),
            precision=plan.model.embedding,
        )

    def _on_pixels(self) -> Inputs:
        return Inputs(
            classifier=self.classifier,
            images=self.data.images,
            plan=self.plan,
            runtime=self.runtime,
            fresh_weights=self._fresh_weights,
        )

    def _fresh_weights(self) -> dict[str, Tensor]:
        return self.initial or build_classifier(self.plan, self.data, "consistency").network.state_dict()
