"""Clothing1M, from its published folder: a million shop photos in 14 classes, tested on the clean test images.

accelerate launch recipes/clothing1m_star.py --data.root clothing1m/
"""

from cores_star.cli.recipe import launch
from cores_star.settings.config import Config, DataConfig

# A crawl of this size holds some broken files.
CONFIG = Config(data=DataConfig(name="images", layout="Clothing1M", skip_unreadable=True))

if __name__ == "__main__":
    launch(CONFIG, __doc__)
