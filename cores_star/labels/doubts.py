"""What to tell a user whose data leave the posterior in doubt."""

import numpy as np

from cores_star.common.errors import listed
from cores_star.labels.groups import confined
from cores_star.labels.posterior import LabelPosterior

POOR_EVIDENCE = 0.6
_WIDE_RANGE = 0.3


def posterior_doubts(posterior: LabelPosterior, remedy: str) -> list[str]:
    if posterior.evidence is not None and posterior.evidence < POOR_EVIDENCE:
        return [
            f"The evidence is poor: these classes can hardly be told apart ({posterior.evidence:.2f}, where 0 is "
            "guessing and 1 is perfect). Either the model is too weak for them, or most labels are wrong. Many wrong "
            f"labels may be missed, and a flag may be just a hard image. {remedy}"
        ]
    if posterior.noise_rate_range is not None and np.ptp(posterior.noise_rate_range) > _WIDE_RANGE:
        return [
            "The data cannot tell how many labels are wrong: anything from {:.0%} to {:.0%} fits them. Look at images "
            "from the whole ranking. ".format(*posterior.noise_rate_range)
            + remedy
        ]
    return []


def group_doubts(groups: np.ndarray | None, labels: np.ndarray, class_names: list[str]) -> list[str]:
    if groups is None or not len(classes := np.unique(labels[confined(groups, labels)])):
        return []
    return [
        f"One group holds nearly all images of {listed([repr(class_names[label]) for label in classes])}. No other "
        "group could teach such a class, so its images are judged by one another, and its accuracy is overstated. "
        "Add images from other groups, or name finer groups."
    ]
