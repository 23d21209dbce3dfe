"""CIFAR-10B's recipe for any image data set: A lowers the contrast, and G adds one fixed pattern of noise.

This follows the implementation of Jung et al. (2024), which produced their table. Their text swaps the two roles.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel

from cfvision.config.settings import STRICT, Share
from cfvision.data.inputs.sources import ImageSource, Reader, Rows, array_hash
from cfvision.data.manifest import Manifest, Role, Twins
from cfvision.data.reading.columns import encode
from cfvision.errors import UserError, choose
from cfvision.utils.files import stable_hash, stable_seed

Flags = NDArray[np.bool_]


class Injection(BaseModel):
    """The `data.inject.*` settings.

    Attributes:
        alpha: P(G = A). At 0.5, G is independent of A; 0 turns G off.
        skew: P(A = 1) in the upper half of the classes, and P(A = 0) in the lower half.
        contrast: The factor on each channel's distance from its mean, where A = 1.
        noise: The noise's deviation on the [0, 1] scale, where G = 1.
        within: A column within whose values the quotas also hold.
    """

    model_config = STRICT
    alpha: Share = 0.8
    skew: Share = 0.8
    contrast: Share = 0.75
    noise: Share = 0.04
    within: str | None = None


@dataclass(frozen=True)
class Corruption:
    """The two changes, for one seed."""

    contrast: float
    noise: float
    seed: int

    def __call__(self, images: NDArray[np.uint8], low_contrast: Flags, noisy: Flags) -> NDArray[np.uint8]:
        """Change a batch of shape (n, height, width, 3). Each step clips and truncates to 8 bits."""
        count, height, width, _ = images.shape
        lines = images.reshape(count, height, width * 3).astype(np.int16)  # Long inner rows keep NumPy fast.
        dim = lines[low_contrast].astype(np.float32)
        means = dim.sum(axis=1).reshape(-1, width, 3).sum(axis=1, dtype=np.float64) / (height * width)
        offsets = np.tile((1 - self.contrast) * means, width).astype(np.float32)
        lines[low_contrast] = dim * np.float32(self.contrast) + offsets[:, None]
        pattern = np.random.default_rng(self.seed).normal(0, self.noise, (height, width * 3))
        lines[noisy] += np.floor(255 * pattern).astype(np.int16)
        return lines.clip(0, 255).astype(np.uint8).reshape(images.shape)


class Injected(ImageSource):
    """Images with A and G applied after resizing, so that the noise reaches the model at any size."""

    def __init__(self, base: ImageSource, corruption: Corruption, low_contrast: Flags, noisy: Flags) -> None:
        self.base, self.corruption, self.low_contrast, self.noisy = base, corruption, low_contrast, noisy

    def __len__(self) -> int:
        return len(self.base)

    def take(self, rows: Rows) -> "Injected":
        return Injected(self.base.take(rows), self.corruption, self.low_contrast[rows], self.noisy[rows])

    @cached_property
    def digest(self) -> str:
        flags = array_hash(self.low_contrast), array_hash(self.noisy)
        return stable_hash(self.base.digest, vars(self.corruption), flags)

    @cached_property
    def hashes(self) -> list[str]:
        return self.base.hashes

    def image(self, row: int) -> Image.Image:
        batch = np.asarray(self.base.image(row))[None]
        return Image.fromarray(self.corruption(batch, self.low_contrast[[row]], self.noisy[[row]])[0])

    def reader(self, side: int) -> Reader:
        return partial(_read, self.base.reader(side), self.corruption, self.low_contrast, self.noisy)

    def name(self, row: int) -> str:
        return self.base.name(row)


def inject(manifest: Manifest, recipe: Injection, seed: int) -> Manifest:
    """Make `contrast` the group and `noise` the correlated attribute, each with an exact twin for every sample."""
    base = manifest.inputs
    if not isinstance(base, ImageSource):
        raise UserError(f"data.inject changes images, and {manifest.name} is a table.")
    low_contrast, noisy = _deal(manifest, recipe, seed)
    corruption = Corruption(recipe.contrast, recipe.noise, stable_seed("noise", seed))
    rows, group = np.arange(len(manifest)), low_contrast.astype(np.int64)
    twins: dict[Role, Twins] = {
        "cf": Twins(rows, Injected(base, corruption, ~low_contrast, noisy), 1 - group, origin="exact")
    }
    if recipe.alpha:
        toggled = Injected(base, corruption, low_contrast, ~noisy)
        twins["g"] = Twins(rows, toggled, group, origin="exact", attribute="noise")
    return replace(
        manifest,
        frame=manifest.frame.assign(group=group),
        attributes=manifest.attributes.assign(contrast=group.astype(str), noise=noisy.astype(int).astype(str)),
        inputs=Injected(base, corruption, low_contrast, noisy),
        schema=replace(manifest.schema, group_columns=["contrast"], group_values=[["0"], ["1"]]),
        twins=twins,
        notes=(*manifest.notes, f"injected attributes: the group is low contrast, and G is noise (α = {recipe.alpha})"),
    )


def _read(base: Reader, corruption: Corruption, low_contrast: Flags, noisy: Flags, rows: Rows) -> NDArray[np.uint8]:
    return corruption(base(rows), low_contrast[rows], noisy[rows])


def _deal(manifest: Manifest, recipe: Injection, seed: int) -> tuple[Flags, Flags]:
    """Deal A and G by exact quota within each split and class, after a seeded shuffle."""
    strata = manifest.frame[["split", "target"]].assign(within=0)
    if recipe.within:
        column = manifest.attributes[choose(recipe.within, manifest.attributes, "column")]
        strata["within"] = encode(column)[0]
    random = np.random.default_rng(stable_seed("deal", seed))
    low_contrast, noisy = np.zeros((2, len(manifest)), bool)
    for (_, target, _), members in sorted(strata.groupby(list(strata)).indices.items()):
        usual = target >= len(manifest.schema.classes) / 2
        majority, minority = np.split(random.permutation(members), [round(recipe.skew * len(members))])
        for rows, value in (majority, usual), (minority, not usual):
            low_contrast[rows] = value
            noisy[rows] = (np.arange(len(rows)) < round(recipe.alpha * len(rows))) == value
    return low_contrast, noisy & (recipe.alpha > 0)
