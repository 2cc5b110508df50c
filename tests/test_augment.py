import subprocess
import sys

import pytest
import torch
from torchvision.transforms import AutoAugment, AutoAugmentPolicy, InterpolationMode
from torchvision.transforms.autoaugment import _apply_op

from augment import DRAWS_PER_IMAGE, Strong, Weak
from augment.operations import OPERATIONS, apply_operations
from augment.policies import CIFAR10_POLICY
from augment.spatial import cutout

TORCHVISION_NAMES = {name.lower(): name for name in AutoAugment()._augmentation_space(10, (32, 32))}


def pictures(count, channels, height=32, width=32):
    coarse = torch.rand(count, channels, 8, 8, generator=torch.Generator().manual_seed(0))
    return (20 + 200 * torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")).to(torch.uint8)


def one_operation(images, name, strengths):
    operations = torch.tensor([[OPERATIONS.index(name), 0]]).expand(len(images), 2)
    return apply_operations(images, operations, torch.stack([strengths, strengths], 1))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", OPERATIONS[1:])
def test_each_operation_agrees_with_torchvision(name, channels):
    levels = torch.tensor([1, -2, 4, -5, 7, -8, 9])
    images = pictures(len(levels), channels)
    theirs = TORCHVISION_NAMES[name.replace("_", "")]
    magnitudes, signed = AutoAugment()._augmentation_space(10, (32, 32))[theirs]
    for image, level, ours in zip(images, levels, one_operation(images, name, levels / 9), strict=True):
        magnitude = float(magnitudes[level.abs()] * (level.sign() if signed else 1)) if magnitudes.ndim else 0.0
        difference = (ours.int() - _apply_op(image, theirs, magnitude, InterpolationMode.NEAREST, None).int()).abs()
        if name.startswith(("rotate", "shear")):  # ties between two nearest pixels may fall either way
            assert (difference > 0).float().mean() <= 0.1
        else:
            assert difference.max() <= 2


def test_the_policy_is_torchvisions_cifar_policy():
    theirs = AutoAugment(AutoAugmentPolicy.CIFAR10).policies
    ours = [tuple((TORCHVISION_NAMES[n.replace("_", "")], p, level) for n, p, level in pair) for pair in CIFAR10_POLICY]
    assert ours == [tuple((name, p, level or 0) for name, p, level in pair) for pair in theirs]


@pytest.mark.parametrize("pair", [("translate_x", "invert"), ("invert", "translate_x"), ("translate_x", "translate_y")])
def test_two_operations_apply_in_order(pair):
    images, strengths = pictures(3, 3), torch.tensor([0.3, -0.6, 1.0])
    operations = torch.tensor([[OPERATIONS.index(name) for name in pair]]).expand(3, 2)
    together = apply_operations(images, operations, torch.stack([strengths, strengths], 1))
    assert torch.equal(together, one_operation(one_operation(images, pair[0], strengths), pair[1], strengths))


def test_the_weak_view_is_a_padded_crop_and_a_flip():
    images = pictures(40, 3, 12, 16)
    draws = torch.rand(40, DRAWS_PER_IMAGE, generator=torch.Generator().manual_seed(1))
    for flip in (True, False):
        for image, draw, view in zip(images, draws, Weak(padding=2, flip=flip)(images, draws=draws), strict=True):
            padded = torch.nn.functional.pad(image.flip(-1) if flip and draw[2] < 0.5 else image, [2] * 4)
            top, left = int(5 * draw[0]), int(5 * draw[1])
            assert torch.equal(view, padded[:, top : top + 12, left : left + 16])


def test_cutout_is_a_box_clipped_at_the_edge():
    views = cutout(torch.ones(2, 1, 32, 32), torch.tensor([[0.5, 0.5], [0.0, 0.0]]), 0.5)
    assert (views == 0).sum((1, 2, 3)).tolist() == [256, 64]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("policy", ["autoaugment", "randaugment"])
def test_operations_are_drawn_per_image_and_do_not_depend_on_the_batch(policy, channels):
    copies = pictures(1, channels).repeat(200, 1, 1, 1)
    draws = torch.rand(200, DRAWS_PER_IMAGE, generator=torch.Generator().manual_seed(0))
    strong = Strong(policy=policy, padding=0, flip=False, cutout=0)
    views = strong(copies, draws=draws)
    assert len(views.flatten(1).unique(dim=0)) > 30
    assert (strong(copies[::7], draws=draws[::7]).int() - views[::7]).abs().max() <= 1
    assert torch.equal(strong(copies / 255, draws=draws), views / 255)
    assert torch.equal(copies, pictures(1, channels).expand_as(copies))


def test_a_constant_image_survives_autocontrast():
    grey = torch.full((1, 3, 8, 8), 90, dtype=torch.uint8)
    assert torch.equal(one_operation(grey, "autocontrast", torch.zeros(1)), grey)


def test_the_package_stands_alone():
    check = "import sys, augment; assert not {'cores_star', 'torchvision', 'accelerate'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
