"""Image files as upright RGB squares."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cfvision.errors import UserError

MAX_PIXELS = 80_000_000
SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def open_image(path: Path) -> Image.Image:
    """Read an image as a viewer shows it: turned by its EXIF tag, in RGB, with transparency over white."""
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            return as_viewed(stored, path)
    except Image.DecompressionBombError:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError) as error:
        reason = "missing" if isinstance(error, FileNotFoundError) else "corrupt or not an image"
        raise UserError(f"{path} is {reason}") from None


def as_viewed(image: Image.Image, name: object) -> Image.Image:
    """An image in memory as `open_image` would give it."""
    return _rgb(_eight_bit(ImageOps.exif_transpose(image), name))


def square(image: Image.Image, side: int) -> Image.Image:
    """Crop the central square and resize it with a Lanczos filter."""
    if image.size == (side, side):
        return image
    return ImageOps.fit(image, (side, side), Image.Resampling.LANCZOS)


def image_files(folder: Path) -> list[Path]:
    """The images below a folder, in order of name. Hidden ones, such as macOS's `._x.jpg`, are left out."""
    return [path for path in visible_paths(folder) if path.suffix.lower() in SUFFIXES]


def visible_paths(folder: Path) -> list[Path]:
    """All below a folder, in order of name, but for what is hidden or lies in a hidden folder."""
    depth = len(folder.parts)
    return sorted(path for path in folder.rglob("*") if not any(part[0] == "." for part in path.parts[depth:]))


def _eight_bit(image: Image.Image, path: object) -> Image.Image:
    """Scale deep grey, which Pillow would clip to white or round to black."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 2**16 - 1
    if not 0 <= values.min() <= values.max() <= white:
        raise UserError(f"{path} has grey levels outside 0 to {white:,}, and must be saved with 8 or 16 bits")
    return Image.fromarray(((values * 255).round() if image.mode == "F" else values >> 8).astype(np.uint8))


def _rgb(image: Image.Image) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
