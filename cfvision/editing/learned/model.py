"""A generator with its region: images in, edits out."""

import torch
from torch import Tensor, nn

from cfvision.data.region import Mask, bounding_box
from cfvision.editing.learned.networks import Generator, level_widths


class MaskedGenerator(nn.Module):
    """x + mask · g(x, wanted group). The network sees the box around the region, and nothing outside it changes."""

    mask: Tensor

    def __init__(self, mask: Mask, groups: int, width: int) -> None:
        super().__init__()
        self.widths = level_widths(len(mask), width)
        self.box = bounding_box(mask, 2 ** len(self.widths))
        self.register_buffer("mask", torch.from_numpy(mask[self.box].copy()), persistent=False)
        self.network = Generator(groups, self.widths)

    def forward(self, boxes: Tensor, wanted: Tensor) -> Tensor:
        """Edit (n, 3, height, width) boxes whose pixels run from −1 to 1."""
        return boxes + self.mask * self.network(boxes, wanted)

    def edit(self, images: Tensor, wanted: Tensor) -> Tensor:
        """Edit whole (n, 3, size, size) images whose pixels run from 0 to 1. The result is not clamped."""
        edited = images.clone()
        edited[:, :, *self.box] += self.mask * self.network(2 * images[:, :, *self.box] - 1, wanted) / 2
        return edited
