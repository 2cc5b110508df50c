"""Stage two for long runs: strong views learn what the network confidently predicts for the unchanged images."""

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


class Teacher(Reviewed):
    """The targets are renewed after each epoch, when the network holds its weight average. The verdict gives the first.

    An image without a target is not drawn, so it costs nothing.
    """

    def __init__(self, session: Session, verdict: Verdict, weight: float | None, tuning: Tuning) -> None:
        super().__init__(session, verdict, weight, tuning)
        self._teach(None)

    def soft_labels(self) -> SoftLabels:
        return self.taught

    def corrupted_rows(self) -> Tensor:
        return self.taught[1].any(1).nonzero()[:, 0]

    def _teach(self, network: nn.Module | None) -> None:
        (classes, probabilities), rows = soft_labels(self.verdict), super().corrupted_rows()
        suggested = classes[rows], probabilities[rows]
        predicted = self._predict(network, rows, classes.shape[1]) if network is not None and len(rows) else suggested
        learnt = confident(predicted, suggested, self.session.classes)
        self.taught = (
            classes.index_copy(0, rows, predicted[0]),
            torch.zeros_like(probabilities).index_copy(0, rows, learnt),
        )

    def _predict(self, network: nn.Module, rows: Tensor, count: int) -> SoftLabels:
        def likeliest(batch: Tensor, _: Tensor) -> Tensor:
            top = network(batch).float().softmax(1).topk(count)
            return torch.stack([top.indices.float(), top.values], 1)

        classes, probabilities = per_image(likeliest, self.views, self.session.runtime, rows).unbind(1)
        return classes.long(), probabilities

    def end_epoch(self, network: nn.Module, epoch: ConsistencyEpoch) -> dict[str, float]:
        figures = super().end_epoch(network, epoch)
        if self.weight == 0:
            return figures
        share = len(self.corrupted_rows()) / len(self.labels)
        if epoch.number < self.epochs - 1:
            self._teach(network)
        return figures | {"relabelled_share": share}

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"taught_classes": self.taught[0], "taught_probabilities": self.taught[1]}

    def restore(self, state: dict[str, Tensor]) -> None:
        super().restore(state)
        self.taught = state["taught_classes"], state["taught_probabilities"]
