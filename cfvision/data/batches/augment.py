"""Crops and flips, drawn once for a pair and applied on the device."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, Field, model_validator
from torch import Tensor
from torch.nn import functional

from cfvision.config.settings import STRICT
from cfvision.data.inputs.sources import Reader, Rows


class Augment(BaseModel):
    """The `augment.*` settings. Colour is left alone, since it may be the edit.

    Attributes:
        crop: The training crop's share of the stored side: 0.875 takes 224 from 256.
        flip: Mirror half of the training samples.
        evaluation: `crop` takes the central crop, at the scale of training. `whole` shrinks the whole square, as
            Jung et al. (2024) do, so that faces look smaller than in training.
    """

    model_config = STRICT
    crop: Annotated[float, Field(ge=0.5, le=1)] = 1.0
    flip: bool = False
    evaluation: Literal["crop", "whole"] = "crop"

    @model_validator(mode="after")
    def _one_spelling(self) -> "Augment":
        if self.crop == 1:  # Both then give the same inputs, and must give a run the same hash.
            self.evaluation = "crop"
        return self

    @property
    def centre_crop(self) -> bool:
        """Whether evaluation crops."""
        return self.crop < 1 and self.evaluation == "crop"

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
        choices = [room, room, 2 if self.flip else 1]
        return torch.from_numpy(np.random.default_rng(seed).integers(choices, size=(count, 3)))


def model_inputs(stored: Tensor, size: int, crops: Tensor | None = None) -> Tensor:
    """Turn uint8 (n, side, side, 3) into channels-last floats in [0, 1] of (n, 3, size, size). Feature rows pass."""
    if stored.ndim == 2:
        return stored
    if crops is None:
        return resize(_scaled(stored), size)
    top, left, flip = crops.T
    windows = stored.unfold(1, size, 1).unfold(2, size, 1).permute(0, 1, 2, 4, 5, 3)
    cropped = windows[torch.arange(len(stored), device=stored.device), top, left]
    return _scaled(torch.where(flip.bool()[:, None, None, None], cropped.flip(2), cropped))


def centre_crop(stored: Tensor, size: int) -> Tensor:
    """The middle of (n, side, side, 3) images."""
    start = (stored.shape[1] - size) // 2
    return stored[:, start : start + size, start : start + size]


def mirrored(read: Reader, rows: Rows) -> np.ndarray:
    """These stored images, flipped from left to right."""
    return read(rows)[:, :, ::-1].copy()


def resize(images: Tensor, size: int) -> Tensor:
    """Resize whole images of shape (n, 3, side, side). Feature rows pass."""
    if images.ndim == 2 or images.shape[-1] == size:
        return images
    return functional.interpolate(images, (size, size), mode="bilinear", antialias=True)


def _scaled(stored: Tensor) -> Tensor:
    images = stored.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)
