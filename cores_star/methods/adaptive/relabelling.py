"""Stage two on the corrupted images whose class is plain enough, to the verdict or to the network itself."""

import torch
from torch import Tensor, nn

from cores_star.common.verdict import Verdict
from cores_star.engine.evaluation import per_image
from cores_star.methods.adaptive.confident_targets import confident
from cores_star.methods.adaptive.stage_two import Reviewed
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session
from cores_star.methods.cores.stage_two import ConsistencyEpoch
from cores_star.methods.targets import SoftLabels, soft_labels


class Relabelling(Reviewed):
    """Only the verdict's confident suggestions are learnt. No compute goes to weak views, or to the other images."""

    def soft_labels(self) -> SoftLabels:
        classes, probabilities = soft_labels(self.verdict)
        return self.taught_by((classes[self.unkept], probabilities[self.unkept]))

    @property
    def unkept(self) -> Tensor:
        return super().corrupted_rows()

    def taught_by(self, predicted: SoftLabels) -> SoftLabels:
        """From predictions for the images that are not kept, to soft labels for all."""
        (classes, probabilities), rows = soft_labels(self.verdict), self.unkept
        learnt = confident(predicted, (classes[rows], probabilities[rows]), self.session.classes)
        return classes.index_copy(0, rows, predicted[0]), torch.zeros_like(probabilities).index_copy(0, rows, learnt)

    def corrupted_rows(self) -> Tensor:
        return self.soft_labels()[1].any(1).nonzero()[:, 0]

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        share = len(self.corrupted_rows()) / len(self.labels) if epoch.weight else 0.0
        return super().end_epoch(network, epoch) | {"relabelled_share": share}


class Teacher(Relabelling):
    """After each epoch, the network's predictions for the unchanged images take the place of the suggestions."""

    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict, weight, tuning)
        self.taught = super().soft_labels()

    def soft_labels(self) -> SoftLabels:
        return self.taught

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        def likeliest(batch: Tensor, _: Tensor) -> Tensor:
            top = network(batch).float().softmax(1).topk(count)
            return torch.stack([top.indices.float(), top.values], 1)

        figures, count = super().end_epoch(network, epoch), self.verdict.soft_labels()[0].shape[1]
        if self.weight == 0 or self.verdict.clean.all():
            self.taught = super().soft_labels()
        else:
            classes, probabilities = per_image(likeliest, self.views, self.session.runtime, self.unkept).unbind(1)
            self.taught = self.taught_by((classes.long(), probabilities))
        return figures

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"taught_classes": self.taught[0], "taught_probabilities": self.taught[1]}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self.taught = state["taught_classes"], state["taught_probabilities"]
