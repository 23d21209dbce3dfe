"""The part of an image that an edit may change."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cfvision.data.inputs.images import open_image, square
from cfvision.errors import UserError

Mask = NDArray[np.float32]
"""(side, side), from 0 outside the region to 1 inside it."""
SOFT_EDGE = 0.2  # The outer share of an ellipse's radius over which it fades.


@dataclass(frozen=True)
class Ellipse:
    """Where a data set's faces are, as shares of the central square's side from its top left corner."""

    x: float
    y: float
    half_width: float
    half_height: float

    def mask(self, side: int) -> Mask:
        """The ellipse with a soft edge."""
        centres = (np.arange(side, dtype=np.float32) + 0.5) / side
        radius = np.hypot((centres - self.x) / self.half_width, (centres[:, None] - self.y) / self.half_height)
        return np.asarray(((1 - radius) / SOFT_EDGE).clip(0, 1), np.float32)


@dataclass(frozen=True)
class Faces(Ellipse):
    """The same for photographs of faces, which an editor sees aligned.

    Attributes:
        frame: If the photographs are aligned already, the left, top and side of an editor's frame in each, as shares of
            the central square's side. Otherwise a detector finds each face.
    """

    frame: tuple[float, float, float] | None = None


def region_mask(region: str | Path | None, face: Ellipse | None, side: int) -> Mask:
    """The mask of `face`, `whole` or an image file that is white inside. By default, the face if there is one."""
    if region == "face" and face is None:
        raise UserError("This data set does not say where its faces are. Give --region a mask image, or `whole`.")
    if face and region in ("face", None):
        return face.mask(side)
    if region in ("whole", None):
        return np.ones((side, side), np.float32)
    if not Path(str(region)).is_file():
        raise UserError(f"The region is {region}, and must be face, whole or a mask image that exists.")
    mask = np.array(square(open_image(Path(str(region))), side).convert("L"), np.float32)
    mask /= 255
    if mask.max() < 0.5:
        raise UserError(f"The mask {region} is dark all over. Paint it white where the edit may change the image.")
    return mask


def bounding_box(mask: Mask, multiple: int) -> tuple[slice, slice]:
    """The rows and columns around a region, widened to a multiple that divides the mask's side."""

    def span(inside: NDArray[np.float32]) -> slice:
        first, last = np.flatnonzero(inside)[[0, -1]].tolist()
        length = -(-(last + 1 - first) // multiple) * multiple
        start = min(max(0, (first + last + 1 - length) // 2), len(inside) - length)
        return slice(start, start + length)

    return span(mask.max(axis=1)), span(mask.max(axis=0))


def isolate(image: Image.Image, mask: Mask) -> Image.Image:
    """The square around a region of an image's central square, with all else painted grey."""
    side = min(image.size)
    weights = Image.fromarray((255 * mask).round().astype(np.uint8)).resize((side, side), Image.Resampling.BILINEAR)
    shown = Image.composite(square(image, side), Image.new("RGB", (side, side), "gray"), weights)
    shown = shown.crop(weights.getbbox())
    return ImageOps.pad(shown, (max(shown.size), max(shown.size)), color="gray")
