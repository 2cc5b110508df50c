"""Every tuned number of the adaptive rule. An ablation builds the rule from a changed copy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    shrinkage: float = 0.3
    """Of the features' covariance, before they are whitened for the class means."""
    ridge: float = 0.5
    """The kernel regression's penalty."""
    distrust: float = 1.5
    """How fast a label loses its say in the first class means as another class leads. 0 trusts every label."""
    separation: float = 1.0
    """How much of the certainty that a gap between clusters implies is granted, whatever the labels say."""
    pair_spread: float = 0.25
    """How far the log odds of one pair of classes typically lie from those that all classes share."""
    trusted_images: float = 50.0
    """With more images a class than this, the pairs' prior grows too: the opinions' errors do not average out."""
    free_growth: float = 0.2
    """How far a class may outgrow its label's frequency, as a logarithm, before that is penalised."""
    innocence: float = 10.0
    """The noise model counts this many more right labels, and one more per class, than it has seen."""
    lookalike_share: float = 0.09
    """With this share of all labels wrong towards lookalikes, the full allowance is made; with half of it, none."""
    lookalike_power: float = 3.0
    """The allowance is 1 minus this power of the mean confidence. 0 makes none."""


TUNING = Tuning()
