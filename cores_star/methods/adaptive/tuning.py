"""Every number of the adaptive rule. An ablation builds the rule from a changed copy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    beta: float = 0.9
    """Below 1 the loss stays convex in the logits, which keeps the probabilities graded."""
    start: float = 0.15
    confidence_epochs: int = 16
    confidence_power: tuple[float, float] = (2, 4)
    novelty_epochs: int = 3
    novelty: tuple[float, float] = (0.2, 0.7)
    """The newest epoch's share of the averaged logits."""
    review_novelty: float = 0.5
    em_steps: int = 25
    early_em_steps: int = 5
    """Few, because EM run to the end would explain the labels by a model that has learnt their noise."""
    anchor_share: float = 0.25
    spared_share: float = 0.25
    always_kept: int = 2
    scale: tuple[float, float] = (0.05, 4.0)
    imbalance: tuple[float, float] = (0.3, 0.6)
    pooled_share: float = 0.5
    least_pooled: float = 5
    resemblance: tuple[float, float] = (0.15, 0.3)
    excess: tuple[float, float] = (0.55, 0.85)
    shrinkage: float = 0.3
    shrinkage_by_size: float = 4
    equal_say_at: float = 5000
    class_mean_em_steps: int = 3
    widest_margin: float = 5.0
    sharpening_power: float = 4
    fewest_in_a_pass: int = 16
    """Fewer images in a pass of their own would spoil BatchNorm's statistics."""
    frequencies: bool = True
    soft_weights: bool = True
    label_evidence: bool = True


TUNING = Tuning()
