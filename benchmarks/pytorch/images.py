"""Augmentation on the device."""

import torch
from torch import Tensor
from torch.nn import functional as F


def padded(images: Tensor, margin: int) -> Tensor:
    return F.pad(images, (0, 0, *(margin,) * 4)) if margin else images


def augmented(images: Tensor, shift: int, flip: bool = False) -> Tensor:
    """[batch, height, width, channels], each moved over black and perhaps mirrored."""
    (count, height, width, _), device = images.shape, images.device
    if shift:
        top, left = torch.randint(2 * shift + 1, (2, count), device=device)
        crops = padded(images, shift).unfold(1, height, 1).unfold(2, width, 1)
        images = crops[torch.arange(count, device=device), top, left].permute(0, 2, 3, 1)
    if flip:
        mirrored = torch.rand(count, 1, 1, 1, device=device) < 0.5
        images = torch.where(mirrored, images.flip(2), images)
    return images
