"""The adaptive rule's verdict on every label, from features of the images. It runs on the CPU."""

from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from cores_star.common.console import progress
from cores_star.common.verdict import UNLABELLED, Verdict
from cores_star.engine.batching import rank_within
from cores_star.methods.adaptive.lookalikes import allow_for_lookalikes, lookalike_share
from cores_star.methods.adaptive.noise_model import NoiseModel, posterior
from cores_star.methods.adaptive.opinions import Opinions
from cores_star.methods.adaptive.tuning import TUNING, Tuning
from cores_star.methods.base import Session
from cores_star.store.stacks import Stack

THRESHOLD = 0.5
_ROUNDS = 3
_ALWAYS_KEPT = 2
_SUREST_LOG_ODDS = 12
# Limits on memory: of a larger set, a sample is fitted and the rest is judged in parts.
_MOST_MEMBERS, _MOST_CELLS, _PART = 100_000, 2**25, 8192
_FOLD_CELLS = 2**23  # a small set can afford many folds, and cannot spare many images


@torch.no_grad()
def examine(
    features: Stack | Tensor, labels: Tensor, classes: int, tuning: Tuning = TUNING, *, weak: bool = False
) -> Verdict:
    """`weak` features are those of a network that is still learning them."""
    members, others = _members(labels, classes)
    given = labels[members]
    opinions = Opinions(torch.as_tensor(features[members.numpy()]).float(), tuning)
    noise, looks = _cross_fit(opinions, given, classes, tuning, weak)
    prediction = noise.prediction(looks)
    found = posterior(prediction, noise.transition(), given)

    confidence = float(prediction.amax(1).mean())
    # To a network that is still mostly guessing, the allowance would condemn every label that it fails to predict.
    share = 0.0 if weak and confidence < THRESHOLD else lookalike_share(looks[0], found, given, weak=weak)
    transition = allow_for_lookalikes(noise.transition(), share, confidence, tuning)
    scores, chances, alternatives = torch.zeros(len(labels)), torch.zeros(len(labels)), torch.zeros_like(labels)
    parts = others.split(_PART) if len(others) else ()
    unseen = (torch.as_tensor(features[rows.numpy()]).float() for rows in parts)
    later = progress(opinions.of_others(found, unseen), "Judging the other labels", len(parts), "part")
    for rows, seen in zip((members, *parts), chain([looks], later), strict=True):
        chance = posterior(noise.prediction(seen), transition, labels[rows])
        given_class = labels[rows, None] == torch.arange(classes)
        rivals, own = chance.masked_fill(given_class, 0), (chance * given_class).sum(1)
        scores[rows] = _unsaturated(rivals.sum(1).log() - own.clamp(min=1e-37).log())
        best, alternatives[rows] = rivals.max(1)
        chances[rows] = best / rivals.sum(1) * scores[rows]
    # A class's last images have too few peers to vouch for them, and without them it could not be learnt at all.
    last = rank_within(labels + 1, scores) < _ALWAYS_KEPT
    spared = torch.where(last & (labels != UNLABELLED), scores.clamp(max=0.99 * THRESHOLD), scores)
    scores, chances = spared, chances * spared / scores
    guessing = float(found.mean(0).max())
    return Verdict.from_scores(
        labels.numpy(),
        scores.numpy(),
        THRESHOLD,
        alternatives=alternatives[:, None].numpy(),
        probabilities=chances[:, None].numpy(),
        evidence=float(torch.tensor(max(confidence - guessing, 0) / max(1 - guessing, 1e-6))),
    )


def _unsaturated(log_odds: Tensor) -> Tensor:
    """The probability, with huge odds drawn in: in float32 they would all be 1, and lose their order."""
    return (log_odds / (1 + (log_odds / _SUREST_LOG_ODDS).square()).sqrt()).sigmoid()


def examine_session(session: Session, tuning: Tuning) -> Verdict:
    features, weak = session.inputs.features(), session.inputs.in_sample
    verdict = session.runtime.on_main(lambda: examine(features, session.labels, session.classes, tuning, weak=weak))
    return verdict.trusting(session.data.trusted)


def _members(labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The rows that are fitted, and the others. A sample holds the classes in proportion."""
    labelled = (labels != UNLABELLED).nonzero()[:, 0]
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(0))
    chosen = torch.zeros(len(labels), dtype=torch.bool)
    places = rank_within(labels[labelled], order) / labels[labelled].bincount()[labels[labelled]]
    chosen[labelled[places.argsort(stable=True)[: min(_MOST_MEMBERS, _MOST_CELLS // classes)]]] = True
    return chosen.nonzero()[:, 0], (~chosen).nonzero()[:, 0]


def _cross_fit(
    opinions: Opinions, labels: Tensor, classes: int, tuning: Tuning, weak: bool
) -> tuple[NoiseModel, Tensor]:
    """Fit memberships and noise model in turn. Returns the noise model, and out-of-fold opinions of the members.

    Each fold is judged by memberships that never heard its labels. Leaving out one image is not enough: its label
    would come back through its neighbours, and mere noise would seem to have structure.
    """
    given, noise = F.one_hot(labels, classes).float(), NoiseModel(classes, tuning)
    count = min(max(_FOLD_CELLS // given.numel(), 3), 10)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    folds = (rank_within(labels, order) + labels) % count
    heard = [(folds != fold)[:, None] for fold in range(count)]
    memberships = [_distrustful_start(opinions, given * rows, tuning) for rows in heard]
    looks = torch.zeros(2, *given.shape)
    for done in progress(range(_ROUNDS), "Judging labels", _ROUNDS, "round"):
        for fold, rows in enumerate(heard):
            if done:
                prediction = noise.prediction(opinions.of_members(memberships[fold]))
                memberships[fold] = posterior(prediction, noise.transition(), labels) * rows
            looks[:, folds == fold] = opinions.of_members(memberships[fold], folds == fold)
        loss = noise.fit(looks, labels)
        if weak and not done:
            # On weak features the search does not find its own way from a common class to a label that attracts noise.
            rival = NoiseModel(classes, tuning)
            rival.assume_even_classes(labels)
            noise = rival if rival.fit(looks, labels) < loss else noise
    return noise, looks


def _distrustful_start(opinions: Opinions, given: Tensor, tuning: Tuning) -> Tensor:
    """Weigh down labels that lose to another class. Else the means hold the noise, and go on to vouch for it."""
    memberships = given
    for _ in range(_ROUNDS - 1):
        similarities = opinions.similarities(memberships)
        behind = (similarities.amax(1, keepdim=True) - similarities) / similarities.std().clamp(min=1e-6)
        memberships = given * (-tuning.distrust * behind).exp()
    return memberships


def wrong_label_probability(logits: Tensor, labels: Tensor) -> Tensor:
    """The adaptive rule in one call, for logits or features of the whole training set. It flags above 0.5."""
    classes = max(int(labels.max()) + 1, 2)
    return torch.from_numpy(examine(logits.detach().cpu(), labels.cpu(), classes).scores).to(logits.device)
