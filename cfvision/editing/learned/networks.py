"""The learned editor's two networks. Both work on the box around the region, with pixels from −1 to 1."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cfvision.data.region import Mask, bounding_box
from cfvision.editing.learned.settings import EditorSettings

SLOPE = 0.2
FLOW_GAIN = 0.5
HIDDEN = 128
WIDEST = 8  # No layer has more than this many times the first one's channels.


def level_widths(size: int, width: int) -> list[int]:
    """The channels at each resolution: three levels up to 64 px, and one more for each doubling."""
    levels = max(3, size.bit_length() - 4)
    return [width * min(level, WIDEST) for level in range(1, levels + 1)]


class Change(NamedTuple):
    """What an edit does at each pixel. It is smooth enough to enlarge, and then suits a photograph of any size.

    Attributes:
        paint: (n, 3, height, width) to add.
        smoothing: (n, 1, height, width), the share of the image's fine detail to remove. Stubble goes this way.
        flow: (n, 2, height, width), how many pixels to the right and down each painted pixel is then fetched from.
    """

    paint: Tensor
    smoothing: Tensor
    flow: Tensor

    def scaled(self, factor: Tensor | float) -> "Change":
        """A weaker or stronger change. No more than all of the detail is removed."""
        return Change(factor * self.paint, (factor * self.smoothing).clamp(-1, 1), factor * self.flow)

    def apply(self, images: Tensor, blur: Tensor) -> Tensor:
        """Change images of its own size. Their fine detail is what `blur` lacks."""
        painted = images + self.paint - self.smoothing * (images - blur)
        if not (self.flow.requires_grad or self.flow.any()):
            return painted
        height, width = images.shape[2:]
        rows, columns = (torch.arange(side, device=images.device) + 0.5 for side in (height, width))
        x, y = (columns + self.flow[:, 0]) / width, (rows[:, None] + self.flow[:, 1]) / height
        grid = 2 * torch.stack([x, y], dim=-1) - 1
        return functional.grid_sample(painted, grid, "bicubic", "border", align_corners=False)


def blurred(boxes: Tensor) -> Tensor:
    """The boxes without their fine detail."""
    return functional.avg_pool2d(boxes, 5, stride=1, padding=2, count_include_pad=False)


class Generator(nn.Module):
    """A U-Net that gives the change which makes an image look like the wanted group. It starts at no change.

    Its paint is brightness at full resolution and colour at half, which leaves no room for coloured speckle.

    Args:
        groups: The number of groups.
        widths: The channels at each level. The sides of its input must be multiples of 2 ** len(widths).
        reach: The furthest that it may move a pixel.
    """

    def __init__(self, groups: int, widths: Sequence[int], reach: float) -> None:
        super().__init__()
        self.reach = reach
        self.entry = _Conditioned(3 * 4 + 2, widths[0], groups)
        self.down = nn.ModuleList(_Conditioned(fine, coarse, groups, stride=2) for fine, coarse in pairwise(widths))
        self.middle = nn.ModuleList(_Conditioned(widths[-1], widths[-1], groups) for _ in range(2))
        self.context = nn.Linear(widths[-1], widths[-1])
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.up = nn.ModuleList(_Conditioned(fine, fine, groups) for fine in widths[:-1])
        self.exit = nn.Conv2d(widths[0], 4 + 3 + 1, 3, padding=1)
        self.flow = nn.Conv2d(widths[-1], 2, 1) if reach else None
        for weight in *self.exit.parameters(), *(self.flow.parameters() if self.flow else ()):
            nn.init.zeros_(weight)

    def forward(self, images: Tensor, wanted: Tensor) -> Change:
        hidden, skips = self.entry(_with_coordinates(functional.pixel_unshuffle(images, 2)), wanted), []
        for block in self.down:
            skips.append(hidden)
            hidden = block(hidden, wanted)
        for block in self.middle:
            hidden = hidden + block(hidden, wanted)
        hidden = hidden + self.context(hidden.mean(dim=(2, 3)))[:, :, None, None]
        flow = torch.zeros_like(images[:, :2])
        if self.flow:  # From the coarsest level, so that it is smooth.
            coarse_flow = self.reach * (FLOW_GAIN * self.flow(hidden).to(images.dtype)).tanh()
            flow = functional.interpolate(coarse_flow, images.shape[2:], mode="bicubic")
        for narrow, block in zip(reversed(self.narrow), reversed(self.up), strict=True):
            hidden = block(functional.interpolate(narrow(hidden), scale_factor=2) + skips.pop(), wanted)
        brightness, coarse = self.exit(hidden).split(4, dim=1)
        colour, smoothing = functional.interpolate(coarse, scale_factor=2, mode="bilinear").split(3, dim=1)
        paint = functional.pixel_shuffle(brightness, 2) + colour
        return Change(paint.to(images.dtype), (3 * smoothing).tanh().to(images.dtype), flow)


class MaskedGenerator(nn.Module):
    """A generator with its region. The network sees the box around the region, and nothing outside that changes."""

    mask: Tensor

    def __init__(self, mask: Mask, groups: int, settings: EditorSettings) -> None:
        super().__init__()
        self.widths = level_widths(len(mask), settings.width)
        self.box = bounding_box(mask, 2 ** len(self.widths))
        self.register_buffer("mask", torch.from_numpy(mask[self.box].copy()), persistent=False)
        self.network = Generator(groups, self.widths, settings.warp * len(mask))

    def change(self, boxes: Tensor, wanted: Tensor) -> Change:
        """The change to (n, 3, height, width) boxes."""
        return self.network(boxes, wanted).scaled(self.mask)

    def forward(self, boxes: Tensor, wanted: Tensor) -> Tensor:
        """The edited boxes, which are not clamped."""
        return self.change(boxes, wanted).apply(boxes, blurred(boxes))


class Verdict(NamedTuple):
    """What the discriminator says of n images.

    Attributes:
        realness: For each scale, (n, groups, patches) logits of how real each patch looks as a member of each group.
        logits: (n, values) for the group, and then for each kept column.
    """

    realness: list[Tensor]
    logits: list[Tensor]


class Discriminator(nn.Module):
    """Judges patches and the whole region, and classifies the group and the kept columns.

    Args:
        classes: The number of groups, and then of each kept column's values.
        widths: The generator's channels at each level.
        shape: The height and width of its input.
    """

    def __init__(self, classes: Sequence[int], widths: Sequence[int], shape: Sequence[int]) -> None:
        super().__init__()
        self.classes = list(classes)
        self.down = nn.ModuleList(_activated(nn.Conv2d(*pair, 4, 2, 1)) for pair in pairwise((3, *widths)))
        self.patches = nn.ModuleList(nn.Conv2d(width, classes[0], 3, padding=1) for width in widths[1:])
        cells = (shape[0] >> len(widths)) * (shape[1] >> len(widths))
        last = _activated(nn.Conv2d(widths[-1], widths[-1], 3, padding=1))
        self.whole = nn.Sequential(last, nn.Flatten(), _activated(nn.Linear(cells * widths[-1], HIDDEN)))
        self.real, self.classify = nn.Linear(HIDDEN, classes[0]), nn.Linear(HIDDEN, sum(classes))

    def forward(self, images: Tensor) -> Verdict:
        hidden, realness = self.down[0](images.contiguous(memory_format=torch.channels_last)), []
        for down, patches in zip(self.down[1:], self.patches, strict=True):
            hidden = down(hidden)
            realness.append(patches(hidden).flatten(2).float())
        hidden = self.whole(hidden)
        realness.append(self.real(hidden)[:, :, None].float())
        return Verdict(realness, list(self.classify(hidden).float().split(self.classes, dim=1)))


def margins(logits: Tensor, groups: Tensor) -> Tensor:
    """The log-odds of each image's being of its group."""
    others = logits.scatter(1, groups[:, None], -torch.inf).logsumexp(dim=1)
    return logits.gather(1, groups[:, None])[:, 0] - others


def _activated(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    nn.init.kaiming_normal_(layer.weight, SLOPE)
    return nn.Sequential(layer, nn.LeakyReLU(SLOPE, inplace=True))


class _Conditioned(nn.Module):
    """A convolution with a scale and a shift for each group."""

    def __init__(self, before: int, after: int, groups: int, stride: int = 1) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        nn.init.kaiming_normal_(self.convolution.weight, SLOPE)
        self.modulation = nn.Embedding(groups, 2 * after)
        nn.init.normal_(self.modulation.weight, std=0.2)

    def forward(self, inputs: Tensor, wanted: Tensor) -> Tensor:
        outputs = self.convolution(inputs)
        scale, shift = self.modulation(wanted).to(outputs.dtype)[:, :, None, None].chunk(2, dim=1)
        return functional.leaky_relu(torch.addcmul(shift, outputs, 1 + scale), SLOPE, inplace=True)


def _with_coordinates(images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    axes = (torch.linspace(-1, 1, side, device=images.device, dtype=images.dtype) for side in (height, width))
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij")).expand(count, -1, -1, -1)
    return torch.cat([images, grid], dim=1).contiguous(memory_format=torch.channels_last)
