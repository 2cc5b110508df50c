"""The adaptive rule's verdict on a session's labels, or on a user's own tensors."""

import torch
from torch import Tensor

from cores_star.common.verdict import Verdict
from cores_star.methods.adaptive.fitted_rule import fit_rule
from cores_star.methods.adaptive.tuning import Tuning
from cores_star.methods.base import Session


def examine_session(session: Session, tuning: Tuning) -> Verdict:
    data, features = session.data, session.inputs.features()
    # A network that learns the labels draws each class together, copies or not.
    find_copies = not session.inputs.in_sample

    def examine() -> Verdict:
        return fit_rule(features, data.labels, data.classes, data.groups, tuning, find_copies=find_copies).verdict

    return session.runtime.on_main(examine).trusting(data.trusted)


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits or features of the whole training set. It flags above 0.5."""
    classes = max(int(labels.max()) + 1, 2)
    verdict = fit_rule(logits.detach().float().cpu().numpy(), labels.long().cpu().numpy(), classes).verdict
    return torch.from_numpy(verdict.scores).to(logits.device)
