"""The adaptive rule on made-up features, where the truth is known."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import clusters
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.neural_network import MLPClassifier

from cores_star import find_label_issues, wrong_label_probability
from cores_star.labels.posterior import LabelPosterior
from cores_star.methods.soft_labels import hedged_labels
from cores_star.noise_model import class_scores, members, near_copies, scoring as findings
from cores_star.noise_model.class_scores import Ensemble
from cores_star.noise_model.fitted_rule import fit_rule
from cores_star.noise_model.noise_fit import NoiseFit
from cores_star.noise_model.tuning import TUNING


def judge(features, labels, groups=None):
    return fit_rule(features, labels, labels.max() + 1, groups).posterior


@pytest.mark.parametrize(
    ("sizes", "rate", "kind"),
    [
        ([60] * 10, 0.35, "pair"),
        ([60] * 10, 0.05, "symmetric"),
        ([100] * 10, 0.7, "symmetric"),
        ([1000, 50], 0.1, "symmetric"),
        ([700] + [50] * 6, 0.1, "symmetric"),
        ([20] * 10, 0.2, "symmetric"),
    ],
)
def test_finds_the_noise_and_its_share_without_being_told(sizes, rate, kind):
    features, labels, true = clusters(sizes, rate, kind, apart=4)
    posterior, wrong = judge(features, labels), labels != true
    assert f1_score(wrong, posterior.flagged) > 0.85
    assert posterior.estimated_noise_rate == pytest.approx(wrong.mean(), abs=0.03)
    low, high = posterior.noise_rate_range
    assert low <= wrong.mean() <= high < low + 0.2
    assert (posterior.alternatives != labels[:, None]).all() and (posterior.suggested == true)[wrong].mean() > 0.8
    assert len(np.unique(posterior.scores)) > 0.9 * len(labels)


def test_mistakes_on_ambiguous_images_are_counted():
    features, _, true = clusters([200] * 10, apart=3.5)
    seen = 0.5 * features[:, :10] + np.random.default_rng(1).gumbel(size=(len(true), 10)) + 2.4 * np.eye(10)[true]
    labels = seen.argmax(1)
    posterior, wrong = judge(features, labels), labels != true
    assert posterior.estimated_noise_rate == pytest.approx(wrong.mean(), rel=0.2)
    assert f1_score(wrong, posterior.flagged) > 0.85


@pytest.mark.parametrize("sizes", [[60] * 10, [1000, 50], [700] + [50] * 6, [200, 200, 3, 3, 1], [10] * 16])
@pytest.mark.parametrize("apart", [1.5, 3.5])
def test_right_labels_are_left_alone_however_hard_or_uneven(sizes, apart):
    features, labels, _ = clusters(sizes, apart=apart)
    clean = judge(features, labels).clean
    assert clean.mean() > 0.97 and np.unique(labels[clean]).tolist() == list(range(len(sizes)))


@pytest.mark.parametrize(("sizes", "dimensions"), [([60] * 10, 16), ([60] * 10, 400), ([100] * 2, 16)])
def test_features_that_say_nothing_flag_nothing_and_admit_it(sizes, dimensions):
    features, labels, _ = clusters(sizes, 0.1, apart=0, dimensions=dimensions)
    with pytest.warns(UserWarning, match="evidence is poor.*most labels are wrong"):
        posterior = find_label_issues(labels, features=features)
    assert posterior.clean.all() and posterior.evidence < 0.1 and np.ptp(posterior.noise_rate_range) > 0.4


@pytest.mark.parametrize("sizes", [[100, 100], [1000, 50], [40] * 5, [8] * 6])
def test_stray_labels_in_tight_clusters_are_noise_and_not_doubt(sizes):
    features, labels, true = clusters(sizes, 0.12, apart=30)
    assert f1_score(labels != true, judge(features, labels).flagged) > 0.95


def test_identical_images_flag_nothing():
    posterior = judge(np.ones((40, 8), np.float32), np.arange(40) % 4)
    assert posterior.clean.all() and np.isfinite(posterior.scores).all() and posterior.evidence < 0.1


@pytest.mark.parametrize("factor", [1e6, 1e30])
def test_one_wild_row_spoils_no_other(factor):
    features, labels, true = clusters([60] * 5, 0.2, apart=4)
    features[7] *= factor
    assert f1_score(labels != true, judge(features, labels).flagged) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_probabilities_find_nine_plain_mistakes_among_ninety(seed):
    features, _, true = clusters([30] * 3, apart=6, seed=seed)
    labels = np.where(np.arange(90) % 10 == 0, (true + 1) % 3, true)
    probabilities = cross_val_predict(LogisticRegression(alpha=10), features, labels, method="predict_proba")
    with warnings.catch_warnings(action="error"):
        assert f1_score(labels != true, find_label_issues(labels, probabilities=probabilities).flagged) > 0.9


def test_copies_share_a_fold_and_do_not_vouch_for_each_other(monkeypatch):
    monkeypatch.setattr(near_copies, "_CELL", 1100)
    features, labels, true = clusters([100] * 5, 0.1, apart=5, dimensions=100)
    tripled = np.tile(features, (3, 1)) + np.random.default_rng(1).normal(0, 0.2, (1500, 100)).astype(np.float32)
    once, thrice = judge(features, labels), judge(tripled, np.tile(labels, 3))
    assert f1_score(np.tile(labels != true, 3), thrice.flagged) > f1_score(labels != true, once.flagged) - 0.05
    assert (thrice.folds.reshape(3, -1) == thrice.folds[:500]).all(0).mean() > 0.98
    assert np.ptp(thrice.noise_rate_range) > 0.8 * np.ptp(once.noise_rate_range)


@pytest.mark.parametrize("dimensions", [2, 10, 200])
def test_chance_neighbours_are_no_copies(dimensions):
    features = torch.randn(1000, dimensions, generator=torch.Generator().manual_seed(0))
    assert len(np.unique(near_copies.near_copies(features))) > 980


def test_named_groups_keep_a_video_from_vouching_for_its_own_label():
    videos, labels, true = clusters([16] * 3, 0.15, apart=9, dimensions=60)
    frames = videos.repeat(40, 0) + np.random.default_rng(1).normal(size=(40 * 48, 60))
    names, wrong = np.array([f"video {n}" for n in range(48)]).repeat(40), (labels != true).repeat(40)
    blind, told = (find_label_issues(labels.repeat(40), features=frames, groups=groups) for groups in (None, names))
    assert f1_score(wrong, blind.flagged) < 0.5 and f1_score(wrong, told.flagged) > 0.9
    assert (told.folds.reshape(48, 40) == told.folds[::40, None]).all()


def test_a_group_that_holds_a_whole_class_is_named_and_not_condemned():
    features, labels, _ = clusters([60] * 3, apart=5)
    with pytest.warns(UserWarning, match="nearly all images of '2'"):
        posterior = find_label_issues(labels, features=features, groups=np.where(labels == 2, 99, np.arange(180) % 9))
    assert posterior.clean.all()


def test_a_members_own_label_is_left_out_of_its_scores():
    features, labels, _ = clusters([100] * 3)
    ensemble, soft_labels = Ensemble(torch.from_numpy(features), TUNING), F.one_hot(torch.from_numpy(labels)).float()
    before = ensemble.leave_one_out(soft_labels)
    soft_labels[0] = soft_labels[0].roll(1)
    change = (ensemble.leave_one_out(soft_labels) - before).abs()
    assert change[0, 0].max() < 1e-5 and change[1, 0].max() < 1.01 / 300  # the label frequencies still count it
    assert change[:, 1:].max() > 0.05


def test_a_third_classifier_is_one_more_entry(monkeypatch):
    features, labels, true = clusters([50] * 4, 0.2, apart=4)
    two = judge(features, labels)
    monkeypatch.setattr(class_scores, "CLASSIFIERS", [*class_scores.CLASSIFIERS, class_scores.ClassMeans])
    three = judge(features, labels)
    assert f1_score(labels != true, three.flagged) > 0.9 and not np.array_equal(two.scores, three.scores)


def test_the_fitted_rule_judges_further_images():
    rule = fit_rule(*clusters([100] * 4, 0.2)[:2], 4)
    features, labels, true = clusters([100] * 4, 0.2, seed=1)
    judged = rule.model.refitted(features, labels).posterior(features, labels)
    assert f1_score(labels != true, judged.flagged) > 0.9


def test_cleaner_labels_than_the_training_sets_are_not_taken_to_be_as_noisy():
    judge = fit_rule(*clusters([200] * 4, 0.4, apart=2)[:2], 4).model
    features, right, _ = clusters([200] * 4, apart=2, seed=1)
    before, after = (
        each.posterior(features, right).flagged.mean() for each in (judge, judge.refitted(features, right))
    )
    assert before > 0.03 and after < before / 3


def test_a_set_too_large_to_fit_whole_and_unlabelled_images_are_judged_by_the_rest(monkeypatch):
    monkeypatch.setattr(members, "_MOST_IMAGES", 400)
    monkeypatch.setattr(findings, "_PART", 100)
    features, labels, true = clusters([300] * 4, 0.2)
    labels[::10] = -1
    posterior, unlabelled = judge(features, labels), labels < 0
    assert f1_score((labels != true)[~unlabelled], posterior.flagged[~unlabelled]) > 0.9
    assert (posterior.best_alternative == true)[unlabelled].mean() > 0.9
    assert not posterior.clean[unlabelled].any() and not posterior.scores[unlabelled].any()


def test_confusing_lookalikes_is_no_evidence_against_right_labels():
    generator, true = torch.Generator().manual_seed(0), torch.arange(2000) % 20
    place = true + 0.3 * torch.randn(2000, generator=generator)  # on a ring, where neighbours look alike
    looks = (-((place[:, None] - torch.arange(20) + 10) % 20 - 10).square() / 4).exp()
    features = looks + 0.1 * torch.randn(2000, 20, generator=generator)
    assert (features.argmax(1) != true).float().mean() > 0.08
    assert (wrong_label_probability(features, true) > 0.5).float().mean() < 0.02


@pytest.mark.parametrize("classes", [2, 10])
def test_the_public_function_takes_logits(classes):
    logits, labels, true = map(torch.from_numpy, clusters([1000 // classes] * classes, 0.3, dimensions=classes))
    assert f1_score(labels != true, wrong_label_probability(3 * logits, labels.int()) > 0.5) > 0.9


def test_a_trial_step_that_overflows_is_taken_back(monkeypatch):
    features, labels, true = clusters([60] * 4, 0.1, apart=6)
    loss = NoiseFit.loss

    def overflowing(fit, terms):
        return loss(fit, terms) * (np.nan if terms.log_weights.max() > 0.7 else 1)

    monkeypatch.setattr(NoiseFit, "loss", overflowing)
    assert f1_score(labels != true, judge(features, labels).flagged) > 0.9


@pytest.fixture
def fits(monkeypatch):
    """Every NoiseFit that is searched."""
    seen, search = [], NoiseFit.search
    monkeypatch.setattr(NoiseFit, "search", lambda fit, start: seen.append(fit) or search(fit, start))
    return seen


def test_a_class_that_swallows_another_costs_more_than_the_labels_say(fits):
    features, labels, _ = clusters([200] * 4, 0.1)
    terms = fit_rule(features, labels, 4).model.noise.terms
    free = copy.copy(fits[-1])
    free.tuning = replace(TUNING, size_prior=0.0)
    fair = replace(terms, ambiguity=torch.tensor(1.0))
    swallowed = replace(fair, offsets=torch.tensor([0.0, -30, 0, 0]))
    costs = [float(fits[-1].loss(each) - free.loss(each)) for each in (fair, swallowed)]
    assert costs[0] < 1 and costs[1] > 50


@pytest.mark.parametrize(("ambiguity", "say"), [(1.0, 0.4), (0.0, 0.0), (None, 0.0)])
def test_a_weak_network_leaves_an_ambiguous_label_some_say(ambiguity, say):
    others = {"alternatives": np.ones((2, 1), int), "probabilities": np.ones((2, 1), np.float32)}
    posterior = LabelPosterior.from_scores(
        np.array([0, -1]), np.ones(2, np.float32), 0.5, evidence=0.6, ambiguity=ambiguity, **others
    )
    found = hedged_labels(posterior)[1]
    assert found.flatten().tolist() == pytest.approx([say, 1 - say, 0, 1])


def test_a_pair_that_holds_all_of_its_classes_mistakes_is_not_charged_for_fitting_chance(fits):
    features, labels, _ = clusters([300] * 4, 0.1)
    terms = replace(fit_rule(features, labels, 4).model.noise.terms, rate=torch.tensor(1.0))
    paired = replace(terms, by_pair=50 * torch.eye(4)[[1, 0, 3, 2]])
    assert fits[-1]._occam(paired) < fits[-1]._occam(terms) / 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("apart", "rate"), [(2.5, 0.3), (2.5, 0), (0, 0)])
def test_a_network_that_has_learnt_the_labels_does_not_vouch_for_them(apart, rate):
    inputs, labels, true = clusters([200] * 10, rate, apart=apart)
    network = MLPClassifier((32,), max_iter=60, learning_rate_init=0.01, random_state=0).fit(inputs, labels)
    features = np.maximum(inputs @ network.coefs_[0] + network.intercepts_[0], 0).astype(np.float32)
    posterior, wrong = (
        fit_rule(features, labels, 10, find_copies=False, prefer_high_noise=True).posterior,
        labels != true,
    )
    assert f1_score(wrong, posterior.flagged) > 0.75 if rate else posterior.clean.mean() > 0.97
    assert posterior.noise_rate_range[0] - 0.01 <= wrong.mean() <= posterior.noise_rate_range[1]
