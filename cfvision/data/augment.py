"""Crops and flips, drawn once for a pair and applied on the device."""

from typing import Annotated

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor
from torch.nn import functional

from cfvision.config.settings import STRICT


class Augment(BaseModel):
    """The `augment.*` settings. Colour is left alone, since it may be the edit.

    Attributes:
        crop: The training crop's share of the stored side: 0.875 takes 224 from 256. Evaluation does not crop.
        flip: Mirror half of the training samples.
    """

    model_config = STRICT
    crop: Annotated[float, Field(ge=0.5, le=1)] = 1.0
    flip: bool = False

    @property
    def active(self) -> bool:
        """Whether a sample can look different from one epoch to the next."""
        return self.flip or self.crop < 1

    def stored_side(self, size: int) -> int:
        """The side at which images are read."""
        return round(size / self.crop)

    def draw(self, count: int, size: int, seed: int) -> Tensor | None:
        """A top, left and flip for each sample."""
        if not self.active:
            return None
        room = self.stored_side(size) - size + 1
        return torch.from_numpy(np.random.default_rng(seed).integers([room, room, 1 + self.flip], size=(count, 3)))


def model_inputs(stored: Tensor, size: int, crops: Tensor | None = None) -> Tensor:
    """Turn uint8 (n, side, side, 3) into channels-last floats in [0, 1] of (n, 3, size, size). Feature rows pass."""
    if stored.ndim == 2:
        return stored
    if crops is None:
        return resize(_scaled(stored), size)
    return (crop_each if stored.is_cpu else crop_all)(stored, size, crops)


def resize(images: Tensor, size: int) -> Tensor:
    """Resize whole images of shape (n, 3, side, side). Feature rows pass."""
    if images.ndim == 2 or images.shape[-1] == size:
        return images
    return functional.interpolate(images, (size, size), mode="bilinear", antialias=True)


def crop_all(stored: Tensor, size: int, crops: Tensor) -> Tensor:
    """`model_inputs` in a few operations on the whole batch, which suits an accelerator."""
    top, left, flip = crops.T
    windows = stored.unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
    cropped = windows[torch.arange(len(stored), device=stored.device), top, left]
    return _scaled(torch.where(flip.bool()[:, None, None, None], cropped.flip(2), cropped))


def crop_each(stored: Tensor, size: int, crops: Tensor) -> Tensor:
    """The same for one image at a time, which stays within a CPU's cache."""
    inputs = torch.empty(len(stored), 3, size, size, memory_format=torch.channels_last)
    images = stored.permute(0, 3, 1, 2).split(1)
    for image, out, (top, left, flip) in zip(images, inputs.split(1), crops.tolist(), strict=False):
        window = image[:, :, top : top + size, left : left + size]
        out.copy_(window.flip(3) if flip else window).div_(255)
    return inputs


def _scaled(stored: Tensor) -> Tensor:
    return stored.permute(0, 3, 1, 2).float().div_(255)
