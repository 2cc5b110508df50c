import pytest
import torch

from cores_star import wrong_label_probability
from cores_star.posterior import fit_noise_model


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
