"""WebVision, from its published folder: 2.4 million web images in 1,000 classes, tested on its validation images.

accelerate launch recipes/webvision_star.py --data.root webvision/
"""

from cores_star.cli.recipe import launch
from cores_star.settings.config import Config, DataConfig

# A crawl of this size holds some broken files.
CONFIG = Config(data=DataConfig(name="images", layout="WebVision", skip_unreadable=True))

if __name__ == "__main__":
    launch(CONFIG, __doc__)
