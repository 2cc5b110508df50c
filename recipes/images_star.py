"""Find the wrong labels in your own images: a folder of class folders, or a table of paths and labels.

accelerate launch recipes/images_star.py --data.root photos/
"""

from cores_star.cli.recipe import launch
from cores_star.settings.config import Config, DataConfig

CONFIG = Config(data=DataConfig(name="images"))

if __name__ == "__main__":
    launch(CONFIG, __doc__)
