"""What to know of a data set before training on it."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn

from cfvision.data.inputs.cache import cached_rows
from cfvision.data.inputs.copies import content_keys
from cfvision.data.inputs.sources import Encoded, ImageSource, Pixels, Source
from cfvision.data.manifest import SPLITS, Manifest
from cfvision.errors import UserError, some
from cfvision.utils.files import stable_hash

SMALL_CELL = 30
LISTED_VALUES = 6
SIDE, FREQUENCIES = 16, 12
TABLES, NEIGHBOURS = 24, 8
LEAST_CORRELATION, MOST_LEVELS = 0.9, 8


def describe_columns(manifest: Manifest) -> dict[str, str]:
    """How each column was read."""
    schema = manifest.schema
    codes, described = {code["name"]: code for code in schema.inputs}, {}
    for name in manifest.attributes:
        roles = []
        if name == schema.target:
            positive = "; data.positive says which is positive" if len(schema.classes) == 2 else ""
            if schema.positive_class:
                positive = f"; {schema.positive_class} is positive"
            roles.append(f"the target: {some(schema.classes, LISTED_VALUES) or 'a number'}{positive}")
        if name in schema.group_columns:
            values = dict.fromkeys(group[schema.group_columns.index(name)] for group in schema.group_values)
            roles.append(f"the group: {some(values, LISTED_VALUES)}")
        if code := codes.get(name):
            if "categories" in code:
                roles.append(f"an input: {len(code['categories'])} categories")
            else:
                gaps = ", some missing" if code["flag"] else ""
                roles.append(f"an input: numbers with mean {code['fill']:,.6g}{gaps}")
        described[str(name)] = "; ".join(roles) or "not used"
    return described


def small_cells(manifest: Manifest) -> list[dict[str, Any]]:
    """The group × target cells of the validation and test splits that are too small to measure well, empty ones too."""
    schema, cells = manifest.schema, []
    for split in SPLITS[1:]:
        grouped = manifest.frame[(manifest.frame["split"] == split) & (manifest.frame["group"] >= 0)]
        counts = np.zeros((len(schema.groups), schema.outputs), int)
        np.add.at(counts, (grouped["group"], grouped["target"] if schema.classes else 0), 1)
        for group, target in np.argwhere(counts < SMALL_CELL):
            labels = {"group": schema.groups[group], "target": schema.classes[target] if schema.classes else None}
            cells.append({"split": split, **labels, "n": int(counts[group, target])})
    return sorted(cells, key=lambda cell: cell["n"])


def count_people(manifest: Manifest) -> dict[str, int] | None:
    """The people in each split, if the data names them. Rows that share an image count as one person's."""
    if manifest.people is None or "people" not in manifest.reading:
        return None
    return {split: len(set(manifest.people[manifest.rows(split)])) for split in SPLITS}


def check_images(manifest: Manifest, near: bool) -> dict[str, Any] | None:
    """The `missing` images, the `copies` within a split and, if asked for, the `near_copies` across splits."""
    images: Source = getattr(manifest.inputs, "base", manifest.inputs)
    if not isinstance(images, Encoded | Pixels):
        return None
    frame, hashes = manifest.frame, content_keys(manifest)
    found: dict[str, Any] = {
        "missing": [images.name(int(row)) for row in np.flatnonzero(hashes == "")],
        "copies": frame["id"][hashes.duplicated() & (hashes != "")].tolist(),
        "near_copies": None,
    }
    if near:
        present = np.flatnonzero(hashes != "")
        pairs = near_copies(images.take(present), frame["split"].to_numpy()[present]) if len(present) else []
        found["near_copies"] = [frame.iloc[present[list(pair)]][["id", "split"]].to_dict("records") for pair in pairs]
    return found


def near_copies(images: ImageSource, splits: NDArray[np.object_]) -> list[tuple[int, int]]:
    """The pairs of rows, in different splits, that show one picture. Crops and mirror images are not found.

    An image's hash is the signs of its thumbnail's low cosine frequencies, each measured from its median over the data
    set, so that what all aligned faces share counts for nothing. Images that agree in a random few of those bits are
    neighbours once sorted by them, and only neighbours are compared.
    """
    thumbnails = _thumbnails(images)
    rows = np.flatnonzero(np.ptp(thumbnails, axis=(1, 2)) > MOST_LEVELS)  # A blank image is like any other.
    if len(rows) < 2:
        return []
    thumbnails, split = thumbnails[rows].astype(np.float32), np.unique(splits[rows], return_inverse=True)[1]
    waves = dctn(thumbnails, axes=(1, 2), norm="ortho")[:, :FREQUENCIES, :FREQUENCIES].reshape(len(rows), -1)[:, 1:]
    if len(rows) > 20:
        waves -= np.median(waves, axis=0)
    bits, waves = waves > 0, waves / (np.abs(waves).mean(axis=0) + 4)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True) + 1e-9
    random, width = np.random.default_rng(0), math.ceil(math.log2(len(rows))) + 4
    found: set[tuple[int, int]] = set()
    for _ in range(TABLES):
        keys = bits[:, random.choice(bits.shape[1], width, replace=False)] @ (1 << np.arange(width))
        order = np.lexsort((random.random(len(rows)), keys))
        for step in range(1, NEIGHBOURS + 1):
            one, other = order[:-step], order[step:]
            tried = (keys[one] == keys[other]) & (split[one] != split[other])
            one, other = one[tried], other[tried]
            alike = (waves[one] * waves[other]).sum(axis=1) > LEAST_CORRELATION
            alike &= np.abs(thumbnails[one] - thumbnails[other]).mean(axis=(1, 2)) < MOST_LEVELS
            first, second = np.sort([rows[one[alike]], rows[other[alike]]], axis=0).tolist()
            found.update(zip(first, second, strict=True))
    return sorted(found)


def _thumbnails(images: ImageSource) -> NDArray[np.uint8]:
    def thumbnail(row: int) -> NDArray[np.uint8]:
        with suppress(UserError):
            image = images.image(row, least_side=4 * SIDE) if isinstance(images, Encoded) else images.image(row)
            return np.asarray(image.convert("L").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        return np.zeros((SIDE, SIDE), np.uint8)

    key = "thumbnails", stable_hash(images.hashes), getattr(images, "white", None)
    return cached_rows(key, thumbnail, len(images), SIDE**2).reshape(-1, SIDE, SIDE)
