"""Whether two images show the same scene in the same place, and how to make them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cfvision.data.inputs.sources import Files, ImageSource, Rows
from cfvision.data.manifest import Manifest
from cfvision.errors import UserError, some

Geometry = Literal["crop", "stretch"]
"""How a tool gave an image another shape: by cutting out its middle, or by stretching it."""
THUMBNAIL = 48
CHECKED_PAIRS, FRAMED_PAIRS = 256, 32
CLEARLY = 0.7  # One reading wins if it leaves less than this share of the other's mismatch.
UNRELATED, MORE_ALIKE = 0.6, 0.9
Move = tuple[float, float, float]
"""A part of an image: (side, left, top), as shares of the whole side."""
MIDDLE = 0.7, 0.15, 0.15


def _moves(sides: Sequence[float], steps: Sequence[float]) -> list[Move]:
    """Zooms and shifts of the middle of an image."""
    zooms = [(side, (1 - side) / 2, (1 - side) / 2) for side in sides]
    shifts = [shift for step in steps for shift in ((step, 0), (-step, 0), (0, step), (0, -step))]
    return zooms + [(0.7, 0.15 + x, 0.15 + y) for x, y in shifts]


MOVES = _moves((0.55, 0.63, 0.78, 0.88), (0.05, 0.12))
SLIGHT_MOVES = _moves((0.67, 0.73), (0.012, 0.025))


def spread(count: int, most: int = CHECKED_PAIRS) -> Rows:
    """All positions below `count` or, if there are too many to check, evenly spaced ones."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def reshaped(original: Image.Image, size: tuple[int, int], geometry: Geometry) -> Image.Image:
    """An original as a tool with this geometry would have seen it."""
    if geometry == "stretch":
        return original.resize(size, Image.Resampling.LANCZOS)
    return ImageOps.fit(original, size, Image.Resampling.LANCZOS)


def same_shape(first: Image.Image, second: Image.Image) -> bool:
    """Whether their sides are in one proportion, up to rounding."""
    return abs(first.width * second.height / (first.height * second.width) - 1) < 0.01


def find_geometry(original: Image.Image, edit: Image.Image) -> Geometry | None:
    """How an edit got its shape, judged by its content. None if the content does not tell."""
    if same_shape(original, edit):
        return "crop"
    crop, stretch = (mismatch(reshaped(original, edit.size, way), edit) for way in ("crop", "stretch"))
    if min(crop, stretch) >= CLEARLY * max(crop, stretch):
        return None
    return "crop" if crop < stretch else "stretch"


def mismatch(first: Image.Image, second: Image.Image, move: Sequence[float] | None = None) -> float:
    """1 − |correlation| of two images' brightness; with `move`, of that part of the first and the second's middle."""
    one, other = _thumbnail(first, move or (1, 0, 0)), _thumbnail(second, MIDDLE if move else (1, 0, 0))
    if not one.std() or not other.std():
        return 0.0
    return float(1 - abs(np.corrcoef(one, other)[0, 1]))


def is_moved(factual: Image.Image, edit: Image.Image, moves: Sequence[Move] = MOVES) -> bool:
    """Whether a zoom or a shift would make the two sides agree clearly better."""
    factual, edit = (image.convert("L").reduce(max(1, min(image.size) // 128)) for image in (factual, edit))
    moved = min(mismatch(factual, edit, move) for move in moves)
    return moved < CLEARLY * mismatch(factual, edit, MIDDLE)


def is_displaced(factual: Image.Image, edit: Image.Image) -> bool:
    """Whether one side is zoomed or shifted against the other, or they have nothing in common."""
    return is_moved(factual, edit) or mismatch(factual, edit) > UNRELATED


def looks_the_same(first: Image.Image, second: Image.Image) -> bool:
    """Whether two images' central squares are equal but for size and compression."""
    one, other = (
        np.asarray(ImageOps.fit(image, (12, 12), Image.Resampling.LANCZOS), float) for image in (first, second)
    )
    levels = np.abs(one - other).mean()
    return bool(levels < 2.5 or (levels < 12 and np.corrcoef(one.ravel(), other.ravel())[0, 1] > 0.95))


class Lineup:
    """Some of a data set's images, to tell whether an edit shows its own original.

    A local edit leaves most pixels as they were, and one of tone or colour still correlates with its original. So an
    edit shows something else only if, by both measures, some other image is more like it than its original is.
    """

    def __init__(self, images: Iterable[Image.Image]) -> None:
        self.thumbnails = [_colour_thumbnail(image) for image in images]

    def rejects(self, factual: Image.Image, edit: Image.Image) -> bool:
        """Whether the edit is not of this original."""
        originals, edited = np.stack([_colour_thumbnail(factual), *self.thumbnails]), _colour_thumbnail(edit)
        differences = np.median(np.abs(originals - edited), axis=(1, 2)) + 0.5
        mismatches = 1.001 - np.abs((_standardised(originals) * _standardised(edited)).mean(axis=(1, 2)))
        return all(measure.min() < MORE_ALIKE * measure[0] for measure in (differences, mismatches))


def require_one_geometry(manifest: Manifest, side: int) -> None:
    """Refuse twins that differ from their originals in shape, framing or sharpness, which would count as the edit."""
    for twins in manifest.twins.values():
        originals = twins.factual or manifest.inputs.take(twins.rows)
        if not isinstance(twins.edited, Files) or not isinstance(originals, ImageSource):
            continue
        faults: dict[str, list[str]] = defaultdict(list)
        for at in spread(len(twins.rows)):
            original, edit = originals.image(at), twins.edited.image(at)
            if min(edit.size) < 0.9 * min(*original.size, side):
                faults["have less detail than their originals"].append(twins.edited.name(at))
            elif find_geometry(original, edit) == "stretch":
                faults["are stretched to another shape than their originals"].append(twins.edited.name(at))
        if twins.factual is None and (moved := _mostly_moved(originals, twins.edited)):
            faults["are zoomed or shifted against their originals"] = moved
        if faults:
            fault, names = next(iter(faults.items()))
            raise UserError(
                f"Some twins {fault}, which alone would change predictions: {some(names, 3)}. "
                "`cfvision import-pairs` makes a folder in which both sides match; pass that as --pairs."
            )


def _mostly_moved(originals: ImageSource, edits: Files) -> list[str]:
    """The edits of a sample that are zoomed or shifted, if most of them are."""
    sample, moved = spread(len(edits), FRAMED_PAIRS), []
    for at in sample:
        edit = edits.image(at)
        if is_moved(reshaped(originals.image(at), edit.size, "crop"), edit):
            moved.append(edits.name(at))
    return moved if 2 * len(moved) > len(sample) else []


def _standardised(pixels: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., pixels, 3) with each colour at a mean of 0 and a deviation of 1."""
    return (pixels - pixels.mean(axis=-2, keepdims=True)) / (pixels.std(axis=-2, keepdims=True) + 1e-9)


def _colour_thumbnail(image: Image.Image) -> NDArray[np.float64]:
    return np.asarray(ImageOps.fit(image, (20, 20), Image.Resampling.BILINEAR), float).reshape(-1, 3)


def _thumbnail(image: Image.Image, part: Sequence[float]) -> NDArray[np.float64]:
    side, left, top = part
    box = left * image.width, top * image.height, (left + side) * image.width, (top + side) * image.height
    return np.asarray(image.convert("L").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BILINEAR, box), float).ravel()
