"""Every tuned number of the adaptive rule. An ablation builds the rule from a changed copy."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tuning:
    ridge: float = 0.5
    """The classifiers' penalty, as a share of the features' mean variance."""
    distrust: float = 0.6
    """How fast a label loses its say in the first classifiers as another class leads. 0 trusts every label."""
    saturation: float = 4.0
    """Beyond this many deviations, a class score grows only as its logarithm."""
    image_tilt: float = 0.8
    """How far people's mistakes lean towards the classes that this image looks like."""
    class_tilt: float = 2.0
    """How far they lean towards the classes that its whole class looks like."""
    tilt_prior: float = 0.005
    """The cost, in nats an image, of finding that the mistakes do not lean at all."""
    size_prior: float = 0.5
    """The cost, in nats, of a squared difference of 1 between the roots of a class's size and of its label's."""
    few_images: float = 3.0
    """With this many images a class, half of a resemblance is the classifiers' own error."""
    spread: float = 0.25
    """How far the log odds of a class, a label or a pair typically lie from those that all share."""


TUNING = Tuning()
