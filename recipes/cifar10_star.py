"""Both stages on CIFAR-10 with 40% instance-dependent label noise. Add --preset paper for CORES²*.

accelerate launch recipes/cifar10_star.py
"""

from cores_star.cli.recipe import launch
from cores_star.settings.config import Config, DataConfig, NoiseConfig

CONFIG = Config(data=DataConfig(name="cifar10"), noise=NoiseConfig(kind="instance", rate=0.4))

if __name__ == "__main__":
    launch(CONFIG, __doc__)
