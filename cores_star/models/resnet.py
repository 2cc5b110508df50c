"""CIFAR-style ResNets: torchvision's, with a 3x3 stem and no pooling before the first block."""

from functools import partial

from torch import nn
from torchvision.models import get_model


def _cifar_resnet(name: str, channels: int, side: int, classes: int, width: int) -> nn.Module:
    network = get_model(name, num_classes=classes)
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.reset_parameters()  # PyTorch's default initialisation in place of torchvision's
    return network


resnet18, resnet34 = partial(_cifar_resnet, "resnet18"), partial(_cifar_resnet, "resnet34")
