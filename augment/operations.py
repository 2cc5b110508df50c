"""AutoAugment's operations. A strength lies in [-1, 1], one per image; its sign is the direction, if there is one."""

import math
from collections.abc import Callable

import torch
from kornia import enhance
from kornia.geometry.transform import warp_affine
from torch import Tensor

from augment.transfer import to_device


def _factor(strength: Tensor) -> Tensor:
    return 1 + 0.9 * strength


def _autocontrast(images: Tensor, strength: Tensor) -> Tensor:
    flat = images.amax((-2, -1), keepdim=True) == images.amin((-2, -1), keepdim=True)
    # Kornia would turn a constant channel black.
    return enhance.normalize_min_max(images) + images * flat


# Each takes float32 images in [0, 1].
PIXEL_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "autocontrast": _autocontrast,
    "brightness": lambda x, strength: enhance.adjust_brightness_accumulative(x, _factor(strength)),
    "color": lambda x, strength: enhance.adjust_saturation_with_gray_subtraction(x, _factor(strength)),
    "contrast": lambda x, strength: enhance.adjust_contrast_with_mean_subtraction(x, _factor(strength)),
    "equalize": lambda x, strength: enhance.equalize(x),
    "invert": lambda x, strength: enhance.invert(x, x.new_ones(())),
    "posterize": lambda x, strength: enhance.posterize(x, 8 - (4 * strength.abs()).round().long()),
    "sharpness": lambda x, strength: enhance.sharpness(x, _factor(strength)),
    "solarize": lambda x, strength: enhance.solarize(x, 1 - strength.abs()),
}
GEOMETRIC_OPERATIONS = ("rotate", "shear_x", "shear_y", "translate_x", "translate_y")
OPERATIONS = ("identity", *PIXEL_OPERATIONS, *GEOMETRIC_OPERATIONS)
FIRST_GEOMETRIC = OPERATIONS.index(GEOMETRIC_OPERATIONS[0])


def affine_matrices(operations: Tensor, strengths: Tensor, height: int, width: int) -> Tensor:
    """The 3x3 pixel transform of each entry of `operations`; the identity for those that move nothing."""
    rotate, shear_x, shear_y, shift_x, shift_y = (
        strengths * (operations == OPERATIONS.index(name)) for name in GEOMETRIC_OPERATIONS
    )
    angle = rotate * math.radians(30)
    cos, sin = angle.cos(), angle.sin()
    shear_x, shear_y = 0.3 * shear_x, 0.3 * shear_y
    centre_x, centre_y = (width - 1) / 2, (height - 1) / 2
    # As in AutoAugment, rotation is about the centre and shear about the top left corner.
    move_x = (shift_x * width * 150 / 331).trunc() + (1 - cos) * centre_x - sin * centre_y - shear_x / 2
    move_y = (shift_y * height * 150 / 331).trunc() + sin * centre_x + (1 - cos) * centre_y - shear_y / 2
    zero = torch.zeros_like(cos)
    entries = [cos, sin - shear_x, move_x, -sin - shear_y, cos, move_y, zero, zero, zero + 1]
    return torch.stack(entries, -1).unflatten(-1, (3, 3))


def apply_operations(images: Tensor, operations: Tensor, strengths: Tensor) -> Tensor:
    """Apply two operations to each uint8 image. `operations` and `strengths` are [images, 2], on the CPU.

    One warp between the two pixel passes serves every order, and merges an image's two geometric operations.
    """
    images = images.clone(memory_format=torch.contiguous_format)
    _pixel_pass_in_place(images, operations[:, 0], strengths[:, 0])
    moved = (operations >= FIRST_GEOMETRIC).any(1).nonzero()[:, 0]
    if len(moved):
        height, width = images.shape[-2:]
        first, second = affine_matrices(operations[moved], strengths[moved], height, width).unbind(1)
        _update_in_place(
            images,
            moved,
            lambda x, matrices: warp_affine(x, matrices, (height, width), mode="nearest"),
            (second @ first)[:, :2],
        )
    _pixel_pass_in_place(images, operations[:, 1], strengths[:, 1])
    return images


def _pixel_pass_in_place(images: Tensor, operations: Tensor, strengths: Tensor) -> None:
    groups = operations.argsort(stable=True).split(operations.bincount(minlength=len(OPERATIONS)).tolist())
    for name, rows in zip(OPERATIONS, groups, strict=True):
        if name in PIXEL_OPERATIONS and len(rows):
            _update_in_place(images, rows, PIXEL_OPERATIONS[name], strengths[rows])


def _update_in_place(
    images: Tensor, rows: Tensor, operation: Callable[[Tensor, Tensor], Tensor], argument: Tensor
) -> None:
    rows, argument = to_device(rows, images.device), to_device(argument, images.device)
    changed = operation(images.index_select(0, rows).float().div_(255), argument)
    images.index_copy_(0, rows, to_bytes(changed))


def to_bytes(images: Tensor) -> Tensor:
    # The step through int32 is vectorised on a CPU; a direct cast is not.
    return (images * 255).add_(0.5).int().to(torch.uint8)
