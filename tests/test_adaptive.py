"""The adaptive rule on made-up features, where the truth is known."""

from dataclasses import fields

import pytest
import torch
import torch.nn.functional as F

from cores_star import wrong_label_probability
from cores_star.methods.adaptive import examination
from cores_star.methods.adaptive.examination import examine
from cores_star.methods.adaptive.lookalikes import allow_for_lookalikes, lookalike_share
from cores_star.methods.adaptive.opinions import Opinions
from cores_star.methods.adaptive.tuning import TUNING


def clusters(sizes, rate=0.0, kind="symmetric", apart=3.5, dimensions=16):
    """Features, given labels and true classes."""
    generator, classes = torch.Generator().manual_seed(0), len(sizes)
    true = torch.arange(classes).repeat_interleave(torch.tensor(sizes))
    features = apart * F.one_hot(true, dimensions) + torch.randn(len(true), dimensions, generator=generator)
    step = 1 if kind == "pair" else torch.randint(1, classes, true.shape, generator=generator)
    flipped = torch.rand(len(true), generator=generator) < rate
    return features, torch.where(flipped, (true + step) % classes, true), true


def f1(flagged, wrong):
    return float(2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum()))


@pytest.mark.parametrize(
    ("sizes", "rate", "kind"),
    [
        ([100] * 10, 0.35, "pair"),
        ([100] * 10, 0.35, "symmetric"),
        ([100] * 10, 0.05, "symmetric"),
        ([1000, 50], 0.1, "symmetric"),
        ([700] + [50] * 6, 0.1, "symmetric"),
        ([20] * 10, 0.2, "symmetric"),
    ],
)
def test_finds_the_noise_and_its_share_without_being_told(sizes, rate, kind):
    features, labels, true = clusters(sizes, rate, kind, apart=4)
    verdict, wrong = examine(features, labels, len(sizes)), labels != true
    assert f1(~verdict.clean, wrong) > 0.85
    assert float(verdict.scores.mean()) == pytest.approx(float(wrong.float().mean()), abs=0.03)
    assert (verdict.alternatives != labels).all() and (verdict.alternatives == true)[wrong].float().mean() > 0.85
    assert len(verdict.scores.unique()) > 0.9 * len(labels)


@pytest.mark.parametrize("sizes", [[100] * 10, [1000, 50], [700] + [50] * 6, [200, 200, 3, 3, 1]])
@pytest.mark.parametrize("apart", [1.5, 3.5])
def test_right_labels_are_left_alone_however_hard_or_uneven(sizes, apart):
    features, labels, _ = clusters(sizes, apart=apart)
    clean = examine(features, labels, len(sizes)).clean
    assert clean.float().mean() > 0.98 and labels[clean].unique().tolist() == list(range(len(sizes)))


@pytest.mark.parametrize("dimensions", [16, 400])
def test_features_that_say_nothing_flag_nothing_and_admit_it(dimensions):
    verdict = examine(*clusters([60] * 10, 0.1, apart=0, dimensions=dimensions)[:2], 10)
    assert verdict.clean.all() and verdict.evidence < 0.1


@pytest.mark.parametrize("sizes", [[100, 100], [1000, 50], [40] * 5])
def test_stray_labels_in_tight_clusters_are_noise_and_not_doubt(sizes):
    features, labels, true = clusters(sizes, 0.15, apart=30)
    assert f1(~examine(features, labels, len(sizes)).clean, labels != true) > 0.95


def test_identical_images_flag_nothing():
    verdict = examine(torch.ones(40, 8), torch.arange(40) % 4, 4)
    assert verdict.clean.all() and verdict.scores.isfinite().all() and verdict.evidence < 0.1


def test_a_members_own_label_is_left_out_of_both_opinions():
    features, labels, _ = clusters([100] * 3)
    opinions, memberships = Opinions(features, TUNING), F.one_hot(labels).float()
    before = opinions.of_members(memberships)
    memberships[0] = memberships[0].roll(1)
    change = (opinions.of_members(memberships) - before).abs()
    assert change[0, 0].max() < 1e-5 and change[1, 0].max() < 1.01 / 300  # the label frequencies still count it
    assert change[:, 1:].max() > 0.1


def test_a_set_too_large_to_fit_whole_and_unlabelled_images_are_judged_by_the_rest(monkeypatch):
    monkeypatch.setattr(examination, "_MOST_MEMBERS", 400)
    monkeypatch.setattr(examination, "_PART", 250)
    features, labels, true = clusters([300] * 4, 0.2)
    labels[::10] = -1
    verdict, unlabelled = examine(features, labels, 4), labels < 0
    assert f1(~verdict.clean[~unlabelled], (labels != true)[~unlabelled]) > 0.9
    assert (verdict.alternatives == true)[unlabelled].float().mean() > 0.9
    assert not verdict.clean[unlabelled].any() and not verdict.scores[unlabelled].any()


@pytest.mark.parametrize(("step", "share"), [(1, 0.2), (3, -0.2)], ids=["most similar", "least similar"])
def test_only_common_noise_between_lookalikes_flattens_the_transition_matrix(step, share):
    true = torch.arange(400) % 4
    similarities = -((torch.arange(4) - true[:, None]) % 4).float()
    labels = torch.where(torch.arange(400) < 80, (true + step) % 4, true)
    assert lookalike_share(similarities, F.one_hot(true).float(), labels) == pytest.approx(share)
    transition = torch.tensor([0.81, 0.09])
    found = allow_for_lookalikes(transition, share, 0.5 ** (1 / TUNING.lookalike_power), TUNING)
    assert found.tolist() == pytest.approx([0.9, 0.3] if share > 0 else [0.81, 0.09])
    assert torch.equal(allow_for_lookalikes(transition, 0.02, 0.5, TUNING), transition)


def test_confusing_lookalikes_is_no_evidence_against_right_labels():
    generator, true = torch.Generator().manual_seed(0), torch.arange(2000) % 20
    place = true + 0.3 * torch.randn(2000, generator=generator)  # on a ring, where neighbours look alike
    looks = (-((place[:, None] - torch.arange(20) + 10) % 20 - 10).square() / 4).exp()
    features = looks + 0.1 * torch.randn(2000, 20, generator=generator)
    assert (features.argmax(1) != true).float().mean() > 0.08
    assert (wrong_label_probability(features, true) > 0.5).float().mean() < 0.02


@pytest.mark.parametrize("classes", [2, 10])
def test_the_public_function_takes_logits(classes):
    logits, labels, true = clusters([1000 // classes] * classes, 0.3, dimensions=classes)
    assert f1(wrong_label_probability(3 * logits, labels) > 0.5, labels != true) > 0.9


def test_the_rule_has_at_most_ten_tuned_numbers():
    assert len(fields(TUNING)) <= 10


def test_noise_that_piles_into_one_label_is_not_taken_for_lookalikes():
    true = torch.arange(2000) % 20
    memberships, wrong = torch.eye(20)[true], torch.arange(2000) < 800
    # A network that has trained on such labels finds the wrongly labelled images like their label.
    piled, spread = (true.where(~wrong, other) for other in (torch.zeros_like(true), (true + 1) % 20))
    shares = []
    for labels in (piled, spread):
        similarities = memberships + torch.eye(20)[labels] / 2
        shares.append(lookalike_share(similarities, memberships, labels, weak=True))
    assert shares[0] < TUNING.lookalike_share / 2 and shares[1] > TUNING.lookalike_share
