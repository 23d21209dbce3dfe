"""Drawn portraits that follow the causal graph of Jung et al. (2024), with exact counterfactuals.

Coordinates run from 0 to 1, left to right and top to bottom.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw
from pydantic import Field, PositiveFloat

from cfvision.config.presets import Settings
from cfvision.config.settings import Share
from cfvision.data.dataset import DataSet, Samples
from cfvision.data.inputs.sources import ImageSource, Rows, array_hash
from cfvision.data.pairs.edits import Edits
from cfvision.data.region import Ellipse
from cfvision.utils.files import stable_hash

VERSION = 1
"""Part of the data's fingerprint: raise it with any change to the pixels."""

Colour = tuple[int, ...]
SKIN = ("#fbe0cc", "#f3cba8", "#e5b085", "#cd9466", "#b27a50", "#96623f")
HAIR = ("#23201f", "#3a2a22", "#54382a", "#8a4526", "#a9743a", "#74707a")
SHIRT = ("#3d6b99", "#d1604f", "#3f8f7a", "#e0a63c", "#77609c", "#47566b")
BACKDROP = ("#dcebf5", "#fbe9d7", "#e0f0e0", "#f6e0e6", "#e9e4f5", "#fbf3d2")
INK, WHITE, LIPS, BLUSH = (44, 34, 38), (255, 255, 255), (128, 32, 44), (235, 105, 105)
TURN = np.linspace(0, 2 * np.pi, 56, endpoint=False)
ACROSS = np.linspace(-1, 1, 15)
SPLIT_CYCLE = np.array(["train"] * 6 + ["val"] + ["test"] * 3)
NATIVE_SIDE = 256
LOWER_FACE = Ellipse(0.5, 0.62, 0.3, 0.22)


@dataclass(frozen=True)
class Look:
    """Everything that decides a portrait. `smile` lies in [-1, 1], and the rest in [0, 1]."""

    male: float
    long_hair: float
    smile: float
    glasses: float
    collar: float
    skin: float
    hair_colour: float
    shirt: float
    backdrop: float
    width: float
    shift: float
    beard: float


class _Pen:
    """Draws on an enlarged canvas, with x measured from the middle of the face."""

    def __init__(self, side: int, middle: float, backdrop: Colour) -> None:
        self.scale, self.middle = side, middle
        self.image = Image.new("RGB", (side, side), backdrop)
        self.canvas = ImageDraw.Draw(self.image)

    def shape(self, x: Sequence[float] | NDArray, y: Sequence[float] | NDArray, colour: Colour) -> None:
        points = np.stack([np.add(x, self.middle), y], axis=1) * self.scale
        self.canvas.polygon(points.ravel().tolist(), fill=colour)

    def oval(self, x: float, y: float, rx: float, ry: float, colour: Colour, ring: float = 0) -> None:
        box = [self.scale * edge for edge in (self.middle + x - rx, y - ry, self.middle + x + rx, y + ry)]
        self.canvas.ellipse(box, None if ring else colour, colour, max(1, round(ring * self.scale)))

    def band(self, x: NDArray, upper: NDArray, lower: NDArray, colour: Colour) -> None:
        self.shape(np.concatenate([x, x[::-1]]), np.concatenate([upper, lower[::-1]]), colour)


def draw(look: Look, side: int) -> Image.Image:
    """The portrait as a smooth square image."""
    zoom = 4 if side <= 256 else 2
    pen = _Pen(side * zoom, 0.48 + 0.04 * look.shift, _pick(BACKDROP, look.backdrop))
    skin, hair, half = _pick(SKIN, look.skin), _pick(HAIR, look.hair_colour), 0.225 + 0.025 * look.width
    if look.long_hair:
        pen.shape(*_rounded(0.5, half + 0.105, 0.42, upper=0.8, lower=0.45), _mix(hair, INK, 0.12))
    pen.oval(0, 0.37, half + 0.045, 0.29, hair)
    _body(pen, look, skin)
    _face(pen, look, skin, hair, half)
    _features(pen, look, skin, hair)
    x = ACROSS * (half + 0.012)
    crown = 0.41 - 0.3 * np.sqrt(1 - ACROSS**2)
    fringe = 0.41 - 0.185 * (1 - np.abs(ACROSS) ** 3) * (1 + 0.25 * ACROSS * np.sign(look.width - 0.5)) * 0.85
    pen.band(x, crown, fringe, hair)
    return pen.image.reduce(zoom)


def _body(pen: _Pen, look: Look, skin: Colour) -> None:
    shirt, shade = _pick(SHIRT, look.shirt), _mix(skin, INK, 0.13)
    pen.oval(0, 1.09, 0.42, 0.27, shirt)
    pen.shape([-0.085, 0.085, 0.085, -0.085], [0.7, 0.7, 0.85, 0.85], shade)
    pen.oval(0, 0.845, 0.085, 0.065, shade)
    if look.collar:
        for sign in (-1, 1):
            pen.shape(sign * np.array([0.085, 0.0, 0.085, 0.15]), [0.815, 0.91, 0.96, 0.85], _mix(shirt, WHITE, 0.85))


def _face(pen: _Pen, look: Look, skin: Colour, hair: Colour, half: float) -> None:
    for sign in (-1, 1):
        pen.oval(sign * half, 0.49, 0.035, 0.052, _mix(skin, INK, 0.07))
    x, y = _rounded(0.47, half, 0.31, upper=0.9, lower=0.62 if look.male else 1.05)
    pen.shape(x, y, skin)
    for sign in (-1, 1):
        pen.oval(sign * 0.145, 0.55, 0.042, 0.028, _mix(skin, BLUSH, 0.25))
    if look.male:
        jaw, beard = y >= 0.5, _mix(skin, _mix(hair, INK, 0.35), 0.6 + 0.4 * look.beard)
        edge = 0.565 + 0.05 * np.sin(np.abs(ACROSS) * np.pi * 0.8) ** 2 - 0.08 * ACROSS**6
        pen.shape(np.concatenate([x[jaw], ACROSS * half * 0.99]), np.concatenate([y[jaw], edge]), beard)
        pen.shape(*_rounded(0.663, 0.125, 0.062, upper=0.7, lower=0.9), skin)


def _features(pen: _Pen, look: Look, skin: Colour, hair: Colour) -> None:
    arch = 1 - ACROSS**2
    for sign in (-1, 1):
        pen.oval(sign * 0.095, 0.455, 0.023, 0.029, INK)
        pen.oval(sign * 0.095 + 0.008, 0.445, 0.007, 0.007, WHITE)
        pen.band(sign * 0.098 + 0.045 * ACROSS, 0.385 - 0.018 * arch, 0.392 - 0.009 * arch, _mix(hair, INK, 0.4))
        if look.glasses:
            pen.oval(sign * 0.095, 0.458, 0.072, 0.062, INK, ring=0.011)
    if look.glasses:
        pen.band(0.028 * ACROSS, 0.447 - 0.008 * arch, 0.456 - 0.008 * arch, INK)
    pen.band(0.032 * ACROSS, 0.54 + 0.006 * arch, 0.54 + 0.022 * np.sqrt(arch), _mix(skin, INK, 0.22))
    bend, opening = 0.012 + 0.04 * look.smile, 0.042 * max(0.0, look.smile + 0.1)
    x, lip = (0.078 + 0.026 * look.smile) * ACROSS, 0.648 + bend * (arch - 0.6) - opening * arch * 0.5
    pen.band(x, lip - 0.009 * np.sqrt(arch), lip + 0.011 * np.sqrt(arch) + opening * 1.3 * arch, LIPS)
    if opening:
        pen.band(0.75 * x, lip + 0.3 * bend * (1 - arch), lip + 0.3 * bend * (1 - arch) + 0.6 * opening * arch, WHITE)


def _rounded(y: float, rx: float, ry: float, upper: float, lower: float) -> tuple[NDArray, NDArray]:
    """A centred outline whose upper and lower halves are each oval at 1, and squarer below 1."""
    cos, sin = np.cos(TURN), np.sin(TURN)
    power = np.where(sin < 0, upper, lower)
    return rx * np.sign(cos) * np.abs(cos) ** power, y + ry * np.sign(sin) * np.abs(sin) ** power


def _pick(palette: Sequence[str], chance: float) -> Colour:
    return ImageColor.getrgb(palette[int(chance * len(palette))])


def _mix(first: Colour, second: Colour, share: float) -> Colour:
    return tuple(round(a + share * (b - a)) for a, b in zip(first, second, strict=True))


class Drawn(ImageSource):
    """Portraits, drawn on demand from a row of numbers each."""

    def __init__(self, looks: pd.DataFrame) -> None:
        self.looks = looks
        self.numbers = looks[[field.name for field in fields(Look)]].to_numpy(float)

    def __len__(self) -> int:
        return len(self.looks)

    def take(self, rows: Rows) -> "Drawn":
        return Drawn(self.looks.iloc[rows])

    @cached_property
    def digest(self) -> str:
        return stable_hash(VERSION, array_hash(self.numbers.round(9)))

    @cached_property
    def hashes(self) -> list[str]:
        return list(map(array_hash, self.numbers.round(9)))

    def image(self, row: int) -> Image.Image:
        return draw(Look(*self.numbers[row].tolist()), NATIVE_SIDE)

    def pixels(self, row: int, side: int) -> NDArray[np.uint8]:
        return np.asarray(draw(Look(*self.numbers[row].tolist()), side))


@dataclass(kw_only=True)
class Portraits(DataSet):
    """`sex` (A) sets the jaw and facial hair, `hair` (G) the hair's length, and `smiling` (Y) moves the mouth.

    `glasses`, `dark_hair`, `collar` and `dark_skin` are independent of all three. The split is 60:10:30.

    Attributes:
        samples: How many to draw. A larger set starts with the smaller one.
        skew: P(female | smiling) and P(male | not smiling).
        alpha: P(long hair | female) and P(short hair | male).
        visibility: The distance between the two classes' mean mouths, in deviations.
    """

    samples: Annotated[int, Field(ge=10, le=2_000_000)] = 8000
    skew: Share = 0.8
    alpha: Share = 0.9
    visibility: PositiveFloat = 1.8

    terms_of_use = "The portraits are drawn by cfvision's code, and show no real person."
    side_information = ()
    editor: ClassVar[Settings] = {"size": 32, "keep": ["hair", "smiling"]}

    def read(self, root: Path | None, run_seed: int) -> Samples:
        chance = np.random.default_rng([self.seed, 0]).random((self.samples, 12)).T
        wobble = np.random.default_rng([self.seed, 1]).normal(size=self.samples)
        smiling = chance[0] < 0.5
        male = (chance[1] < self.skew) != smiling
        long_hair = (chance[2] < self.alpha) != male
        traits = ("skin", "hair_colour", "shirt", "backdrop", "width", "shift", "beard")
        looks = pd.DataFrame(dict(zip(traits, chance[3:], strict=False))).assign(
            male=male,
            long_hair=long_hair,
            smile=np.tanh(((smiling - 0.5) * self.visibility + wobble) / 2),
            glasses=chance[10] < 0.25,
            collar=chance[11] < 0.4,
        )
        flags = {"smiling": smiling, "glasses": looks["glasses"], "collar": looks["collar"]}
        flags |= {"dark_hair": looks["hair_colour"] < 0.5, "dark_skin": looks["skin"] >= 0.5}
        ids = [f"portrait-{number:06d}" for number in range(self.samples)]
        table = pd.DataFrame({"id": ids, "split": np.resize(SPLIT_CYCLE, self.samples)}).assign(
            sex=np.where(male, "male", "female"),
            hair=np.where(long_hair, "long", "short"),
            **{name: np.where(flag, "1", "0") for name, flag in flags.items()},
        )
        edits = [
            Edits("cf", "sex", ids, Drawn(looks.assign(male=~male)), origin="exact"),
            Edits("g", "hair", ids, Drawn(looks.assign(long_hair=~long_hair)), origin="exact"),
        ]
        return Samples(table, Drawn(looks), edits=edits, notes=("drawn portraits, not photographs",), face=LOWER_FACE)
