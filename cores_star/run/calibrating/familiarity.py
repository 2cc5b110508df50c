"""What lets a model mark images that are like nothing it was trained on: the audit's own test for those."""

import numpy as np
import torch
import torch.nn.functional as F

from cores_star.auditing.class_means import class_sums, least_likeness, typicality
from cores_star.auditing.inputs import AuditInputs
from cores_star.engine.batching import rank_within
from cores_star.engine.evaluation import per_image
from cores_star.methods.base import Session

_SAMPLE, _FEWEST_A_CLASS = 1000, 10


def familiarise(session: Session, audited: AuditInputs, *, features_moved: bool) -> None:
    """For a pretrained backbone. A network that knows only these classes would see one of them in everything."""
    classifier, labels, clean = session.inputs.classifier, session.data.labels, audited.posterior.clean
    if not features_moved:
        features, likeness = audited.features, audited.typicality[1]
    else:
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        ranks = rank_within(torch.from_numpy(np.where(clean, labels + 1, 0)), order)
        rows = (torch.from_numpy(clean) & (ranks < max(_SAMPLE // session.classes, _FEWEST_A_CLASS))).nonzero()[:, 0]
        width = classifier.spec.output_features
        found = per_image(lambda batch, _: classifier.encode(batch)[:, :width], session.views, session.runtime, rows)
        features, labels, clean = found.numpy(), labels[rows.numpy()], clean[rows.numpy()]
        likeness = typicality(features, labels, clean, session.classes)[1]
    classifier.know(F.normalize(class_sums(features, labels, clean, session.classes)), least_likeness(likeness))
