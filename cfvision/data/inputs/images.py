"""Image files as upright RGB squares."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from cfvision.errors import UserError, some
from cfvision.utils.guard import is_output, written_names
from cfvision.utils.tables import is_table

MAX_PIXELS, MAX_ASPECT = 80_000_000, 100
MAX_DEPTH = 32
FULL_WHITE = 2**16 - 1
LEAST_BRIGHTEST = 0.25  # An image whose brightest pixel is below this share of white probably has 14 bits or fewer.
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def open_image(
    file: Path | BinaryIO, white: int | None = None, name: object = None, least_side: int = 0
) -> Image.Image:
    """Read an image as a viewer shows it: turned by its EXIF tag, in RGB, with transparency over white.

    Args:
        file: The image.
        white: The level of white, should it be grey with more than 8 bits.
        name: What to call it in a message, if it has no path.
        least_side: If given, a JPEG may be decoded at a smaller size, down to this.
    """
    name = name or file
    try:
        with Image.open(file) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if least_side:
                stored.draft(None, (least_side, least_side))
            deep_colour = stored.mode.startswith("RGB") and ";16" in str(stored.tile)  # Pillow keeps the top 8 bits.
            image = as_viewed(stored, name, white)
            if deep_colour and white != FULL_WHITE and 0 < np.asarray(image).max() < LEAST_BRIGHTEST * 256:
                raise UserError(
                    f"{name} has 16-bit colour, and uses little of that range. Save it as grey, or in 8 bits"
                )
            return image
    except Image.DecompressionBombError:
        raise UserError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        reason = (
            "missing"
            if isinstance(error, FileNotFoundError)
            else "corrupt or not an image (of the types that Pillow reads)"
        )
        raise UserError(f"{name} is {reason}") from None


def as_viewed(image: Image.Image, name: object, white: int | None = None) -> Image.Image:
    """An image in memory as `open_image` would give it."""
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise UserError(
            f"{name} is {image.width:,} × {image.height:,}, over the limit of {MAX_ASPECT} to 1 for its sides"
        )
    return _rgb(_eight_bit(ImageOps.exif_transpose(image), name, white))


def square(image: Image.Image, side: int) -> Image.Image:
    """Crop the central square and resize it with a Lanczos filter."""
    if image.size == (side, side):
        return image
    return ImageOps.fit(image, (side, side), Image.Resampling.LANCZOS)


def image_files(folder: Path) -> list[Path]:
    """The images below a folder, in order of name. Hidden ones, such as macOS's `._x.jpg`, are left out."""
    return [path for path in visible_files(folder) if path.suffix.lower() in SUFFIXES]


def visible_files(folder: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """The files in so many levels of a folder, in order of name, but for hidden ones and cfvision's own.

    Links are followed.
    """
    files, waiting = [], deque([(folder, [folder.resolve()])])
    while waiting:
        parent, above = waiting.popleft()
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(parent) as entries:
            ours = written_names(parent)
            for entry in entries:
                if entry.name.startswith((".", "~$", "__MACOSX")) or entry.name in ours:
                    continue
                if not entry.is_dir():
                    files.append(parent / entry.name)
                elif len(above) < depth and (real := Path(entry).resolve()) not in above and not is_output(real):
                    waiting.append((parent / entry.name, [*above, real]))
    return sorted(files, key=lambda path: path.parts)


def require_apart(out: Path, root: Path | None) -> None:
    """Refuse a folder for results that holds part of the data under `root`, since readers pass over such folders."""
    inside = root is not None and root.is_dir() and out.resolve().is_relative_to(root.resolve())
    if inside and not is_output(out) and (files := [path for path in visible_files(out) if _is_data(path)]):
        raise UserError(f"{out} is part of the data, and holds {some(files, 2)}. Choose a new folder as --out.")


def _is_data(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or is_table(path)


def _eight_bit(image: Image.Image, name: object, white: int | None) -> Image.Image:
    """Scale deep grey, which Pillow would clip to white or round to black. A file does not say what its range is."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, top = np.asarray(image), white or (1 if image.mode == "F" else FULL_WHITE)
    dark = not white and image.mode != "F" and 0 < values.max() < LEAST_BRIGHTEST * top
    if dark or not 0 <= values.min() <= values.max() <= top:
        raise UserError(
            f"{name} has grey levels from {values.min():g} to {values.max():g}, where 0 to {top:,} was expected. "
            "Give the level of white, as in --data.white 4095 for 12 bits, or save it in 8 bits"
        )
    levels = values >> 8 if top == FULL_WHITE and image.mode != "F" else (values * (255 / top)).round()
    return Image.fromarray(levels.astype(np.uint8))


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
