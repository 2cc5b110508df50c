"""The offline quick start: both stages on handwritten digits with 40% instance-dependent label noise.

accelerate launch recipes/digits_star.py
"""

from cores_star.cli.recipe import launch
from cores_star.settings.config import AugmentConfig, Config, DataConfig, NoiseConfig, SieveConfig

CONFIG = Config(
    data=DataConfig(name="digits"),
    noise=NoiseConfig(kind="instance", rate=0.4),
    augment=AugmentConfig(flip=False, padding=0.125),
    sieve=SieveConfig(beta=2.0),  # classes this easy bear the authors' full regulariser
)

if __name__ == "__main__":
    launch(CONFIG, __doc__)
