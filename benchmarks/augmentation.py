"""Our weak and strong views against torchvision on PIL, and each replaced Kornia call against its replacement."""

from collections.abc import Callable

import kornia.augmentation
import torch
import torch.nn.functional as F
import tyro
from torchvision import transforms

from augment import Strong, Weak
from augment.spatial import cutout
from benchmarks.timing import interleaved_medians, start_runtime


def main(batch: int = 256, threads: int = 1, repeats: int = 15) -> None:
    """Every rival starts from 8-bit images and ends with float tensors in [0, 1]. PIL uses one thread."""
    device = start_runtime(threads).device
    images = (255 * F.interpolate(torch.rand(batch, 3, 8, 8), 32, mode="bilinear")).to(torch.uint8)
    pictures = [transforms.ToPILImage()(image) for image in images]
    images = images.to(device)

    def on_pil(*steps: Callable) -> Callable[[], object]:
        pipeline = transforms.Compose(steps)
        return lambda: torch.stack([pipeline(picture) for picture in pictures]).to(device)

    crop_and_flip = (transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), transforms.ToTensor())
    policy = transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10)
    box = {"p": 1.0, "scale": (0.25, 0.25), "ratio": (1.0, 1.0)}
    kornia_crop, kornia_flip = (
        kornia.augmentation.RandomCrop((32, 32), padding=4),
        kornia.augmentation.RandomHorizontalFlip(),
    )
    kornia_erase = kornia.augmentation.RandomErasing(**box)
    pairs = {
        "weak, against PIL": (lambda: Weak()(images) / 255, on_pil(*crop_and_flip)),
        "strong, against PIL": (
            lambda: Strong()(images) / 255,
            on_pil(policy, *crop_and_flip, transforms.RandomErasing(**box)),
        ),
        "crop and flip, against Kornia": (lambda: Weak()(images) / 255, lambda: kornia_flip(kornia_crop(images / 255))),
        "cutout, against Kornia": (
            lambda: cutout(images, torch.rand(batch, 2), 0.5) / 255,
            lambda: kornia_erase(images / 255),
        ),
    }
    for name, (ours, theirs) in pairs.items():
        seconds = interleaved_medians({"ours": ours, "theirs": theirs}, repeats, calls=2)
        rates = f"{batch / seconds['ours']:,.0f} against {batch / seconds['theirs']:,.0f} images/s"
        print(f"{name}: {seconds['theirs'] / seconds['ours']:.1f} times as fast ({rates})")


if __name__ == "__main__":
    tyro.cli(main)
