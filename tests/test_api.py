import re

import numpy as np
import pytest
import torch
from helpers import ROOT, coloured_images, same_weights
from PIL import Image

from cores_star import CoresStarError, load_model, train

QUICK = {"model.width": 4, "sieve.epochs": 2, "consistency.epochs": 1, "threads": 1}
IMAGES, LABELS = coloured_images([10, 10])


def test_the_documented_examples_run():
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    names = {}
    for example in examples:
        exec(example, names)
    assert len(examples) >= 3 and names["run"].metrics["test_accuracy"] > 0.6 and names["loss"].isfinite()


def test_every_container_gives_the_same_model():
    reference = train(IMAGES, LABELS, settings=QUICK).folder
    floats = torch.from_numpy(IMAGES).permute(0, 3, 1, 2) / 255
    pairs = [(Image.fromarray(image), "ab"[label]) for image, label in zip(IMAGES, LABELS, strict=True)]
    for dataset in (torch.utils.data.TensorDataset(floats, torch.from_numpy(LABELS)), pairs):
        assert same_weights(train(dataset, settings=QUICK).folder, reference)


def test_an_own_network_needs_an_instance_to_load():
    def network():
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Dropout(0.1), torch.nn.Linear(432, 2))

    with pytest.raises(CoresStarError, match="--model.width can have no effect"):
        train(IMAGES, LABELS, network=network(), settings=QUICK)
    run = train(IMAGES, LABELS, network=network(), settings={"sieve.epochs": 2, "consistency.warm_start": False})
    with pytest.raises(CoresStarError, match="network=YourNetwork"):
        load_model(run.folder)
    batch = torch.rand(3, 3, 12, 12)
    assert torch.equal(load_model(run.folder, network())(batch), run.model(batch))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": LABELS[:5]}, "one label per image"),
        ({"labels": np.zeros(20)}, "at least two classes"),
        ({"images": IMAGES / 100 - 1}, "not normalised"),
        ({"settings": {"sieve.epoch": 1}}, "Did you mean sieve.epochs"),
        ({"settings": {"sieve.epochs": "1"}}, "must be int or None"),
        ({"network": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(432, 5))}, "5 logits"),
        ({"network": torch.nn.Linear(3, 2)}, "fails on images of shape"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(CoresStarError, match=message):
        train(**{"images": IMAGES, "labels": LABELS} | arguments)
