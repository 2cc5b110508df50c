import pytest
import torch
import torch.nn.functional as F

from cores_star.models.toom_cook import SmallMapConvolution


@pytest.mark.parametrize("side", range(1, 10))
def test_values_and_gradients_are_those_of_a_plain_convolution(side):
    torch.manual_seed(side)
    layer, maps = SmallMapConvolution(32, 64), torch.randn(64, 32, side, side, requires_grad=True)
    upstream = torch.randn(64, 64, side, side)
    ours, plain = layer(maps), F.conv2d(maps, layer.weight, padding=1)
    assert ("Convolution" in type(ours.grad_fn).__name__) == (side > 8)
    results = [(found, *torch.autograd.grad(found, (maps, layer.weight), upstream)) for found in (ours, plain)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < 1e-4 * expected.norm()
