"""Batched weak and strong image augmentation that runs on the images' device, with operations drawn per image."""

from augment.views import DRAWS_PER_IMAGE, Strong, Weak

__all__ = ["DRAWS_PER_IMAGE", "Strong", "Weak"]
