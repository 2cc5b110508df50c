"""How long `clean-only` may train, to spend what star's stage two did."""

from cores_star.methods.cores.stage_two import corrupted_batch_size
from cores_star.methods.fine_tuning import fine_tuning_rescorings
from cores_star.settings.fine_tuning_budget import CONSISTENCY_COST, unlabelled_per_labelled
from cores_star.settings.plan import Plan


def clean_only_epochs(plan: Plan, kept_share: float, labelled: int, unlabelled: int = 0) -> int:
    """`plan` is star's, and `kept_share` the share of the labels that its stage two trained on."""
    stage_two, clean = plan.consistency, kept_share * labelled / (labelled + unlabelled)
    least = unlabelled_per_labelled(labelled, unlabelled)
    ratio = max(corrupted_batch_size(stage_two.batch_size, 1 - clean) / stage_two.batch_size, least)
    if plan.model.frozen and (rescored := fine_tuning_rescorings(stage_two.epochs, stage_two.reviews)):
        waiting = (rescored[0] + 1) / stage_two.epochs  # rejected labels join after the first re-scoring
        ratio = waiting * least + (1 - waiting) * ratio
    return round(stage_two.epochs * (1 + ratio * CONSISTENCY_COST))
