import pytest
import torch
import torch.nn.functional as F

from cores_star import wrong_label_probability
from cores_star.methods.adaptive.class_means import ClassMeans
from cores_star.methods.adaptive.cooling import cool_head
from cores_star.methods.adaptive.lookalikes import allow_for_lookalikes
from cores_star.methods.adaptive.posterior import fit_noise_model
from cores_star.methods.adaptive.scores import adaptive_scores


def simulated(rate, kind, classes=10, count=6000):
    """True classes, noisy labels, and the logits of a model that is right about 92% of the time."""
    generator = torch.Generator().manual_seed(0)
    true = torch.arange(count) % classes
    logits = 3 * (3 * torch.eye(classes)[true] + torch.randn(count, classes, generator=generator))
    step = 1 if kind == "pair" else torch.randint(1, classes, (count,), generator=generator)
    return true, torch.where(torch.rand(count, generator=generator) < rate, (true + step) % classes, true), logits


@pytest.mark.parametrize(("kind", "classes"), [("pair", 10), ("symmetric", 10), ("symmetric", 2)])
def test_finds_the_noise_and_is_calibrated_without_being_told(kind, classes):
    true, labels, logits = simulated(0.35, kind, classes)
    wrong = wrong_label_probability(logits, labels)
    assert fit_noise_model(logits, labels).transition.diag().mean() == pytest.approx(0.65, abs=0.03)
    assert ((wrong > 0.5) == (true != labels)).float().mean() > 0.93
    assert wrong.mean() == pytest.approx(float((true != labels).float().mean()), abs=0.02)


def test_an_overconfident_models_mistakes_are_not_taken_for_noise():
    _, labels, logits = simulated(0, "pair")
    assert (logits.argmax(1) != labels).float().mean() > 0.05
    assert (wrong_label_probability(2 * logits, labels) > 0.5).float().mean() < 0.01


def on_a_ring(label_blur, count=6000):
    """Twenty classes that look like their neighbours, and a labeller who sees each image blurred."""
    generator = torch.Generator().manual_seed(0)
    true = torch.arange(count) % 20
    place = true + 0.3 * torch.randn(count, generator=generator)
    distances = ((place[:, None] - torch.arange(20) + 10) % 20 - 10).abs()
    labels = (place + label_blur * torch.randn(count, generator=generator)).round().long() % 20
    return true, labels, -4 * distances


def test_noise_between_lookalikes_is_not_taken_for_doubt():
    true, labels, logits = on_a_ring(label_blur=0.6)
    plain = fit_noise_model(logits, labels).wrong_probability(logits, labels)
    wrong, rate = wrong_label_probability(logits, labels), (true != labels).float().mean()
    assert (wrong.mean() - rate).abs() < (plain.mean() - rate).abs()
    assert ((wrong > 0.5) == (true != labels)).float().mean() > 0.88


def test_the_final_verdict_finds_lookalike_mistakes_that_em_explains_away():
    true, labels, logits = on_a_ring(label_blur=0.5)
    generator = torch.Generator().manual_seed(1)
    careless = torch.rand(len(true), generator=generator) < 0.3
    labels = torch.where(careless, torch.randint(20, true.shape, generator=generator), labels)
    review, final = (
        ((adaptive_scores(logits / 2, labels, occasion)[0] > 0.5) == (true != labels)).float().mean()
        for occasion in ("review", "final")
    )
    assert final > review + 0.03


@pytest.mark.parametrize("kind", ["pair", "symmetric"])
def test_noise_that_ignores_looks_keeps_its_fitted_model(kind):
    _, labels, logits = simulated(0.35, kind, classes=40)
    model = fit_noise_model(logits, labels)
    torch.testing.assert_close(allow_for_lookalikes(model, model, logits, labels).transition, model.transition)


def test_confusing_lookalikes_is_no_evidence_against_correct_labels():
    true, _, logits = on_a_ring(label_blur=0)
    assert (logits.argmax(1) != true).float().mean() > 0.08
    assert (wrong_label_probability(logits, true) > 0.5).float().mean() < 0.02


def test_the_prior_follows_a_long_tail_and_ignores_small_differences():
    true, labels, logits = simulated(0.2, "symmetric")
    assert fit_noise_model(logits, labels).prior.tolist() == pytest.approx([0.1] * 10)
    kept = torch.arange(len(true)) < len(true) * 50 ** (-true / 9)
    prior = fit_noise_model(logits[kept], labels[kept]).prior
    assert prior.tolist() == pytest.approx((true[kept].bincount() / kept.sum()).tolist(), abs=0.02)


def test_class_means_leave_each_image_out():
    generator = torch.Generator().manual_seed(0)
    means = ClassMeans(torch.randn(30, 8, generator=generator))
    memberships = torch.randn(30, 3, generator=generator).softmax(1)
    for row, found in enumerate(means.similarities(memberships)):
        others = torch.arange(30) != row
        sums = memberships[others].T @ means.directions[others]
        torch.testing.assert_close(found, F.cosine_similarity(sums, means.directions[row][None]))


def test_class_means_expose_labels_that_a_head_has_memorised():
    true, labels, features = simulated(0.3, "symmetric", count=300)
    memorised = 3 * F.one_hot(labels) + features / 10
    assert (wrong_label_probability(memorised, labels) > 0.5).sum() < 5
    flagged = wrong_label_probability(ClassMeans(features).blend(memorised, labels), labels) > 0.5
    assert (flagged == (true != labels)).float().mean() > 0.85


@pytest.mark.parametrize(("size", "margin"), [(20.0, 5.0), (2.0, 2.0)])
def test_cooling_shrinks_only_huge_logits(size, margin):
    head, inputs = torch.nn.Linear(3, 3, bias=False), torch.eye(3)
    head.weight.data = size * torch.eye(3)
    assert cool_head(torch.nn.Sequential(head), head(inputs), 5.0) == margin / size
    torch.testing.assert_close(head(inputs), margin * inputs)
