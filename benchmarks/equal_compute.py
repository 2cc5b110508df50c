"""How long a baseline may train, to spend what star's stage two did."""

from typing import Any

from cores_star.data.dataset import TrainingData
from cores_star.methods.adaptive.stage_two import review_epochs
from cores_star.methods.cores.stage_two import corrupted_batch_size
from cores_star.settings.plan import Plan
from cores_star.settings.thawing import CONSISTENCY_COST, unlabelled_per_labelled


def baseline_epochs(plan: Plan, data: TrainingData, star: dict[str, Any], share: float | None = None) -> int:
    """On that share of the images, or on the clean part. `plan` is star's, and `star` its metrics."""
    stage_two, labelled = plan.consistency, int(data.labelled.sum())
    clean = (1 - star["flagged_share"]) * labelled / len(data)
    ratio = corrupted_batch_size(stage_two.batch_size, 1 - clean) / stage_two.batch_size
    if stage_two.targets == "blend":
        unlabelled = unlabelled_per_labelled(labelled, len(data) - labelled)
        reviewed = review_epochs(stage_two.epochs, stage_two.reviews, thawed=plan.model.frozen)
        waiting = (reviewed[0] + 1) / stage_two.epochs if reviewed else 0
        ratio = waiting * unlabelled + (1 - waiting) * max(ratio, unlabelled)
    work = clean * (1 + ratio * (1 if stage_two.targets == "verdict" else CONSISTENCY_COST))
    return max(round(work / (share or clean) * stage_two.epochs), 1)
