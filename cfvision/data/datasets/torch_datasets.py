"""A user's own torch `Dataset`s."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision.transforms.v2 import functional

from cfvision.data.batches.augment import resize
from cfvision.data.dataset import DataSet, Samples
from cfvision.data.inputs.images import square
from cfvision.data.inputs.sources import Reader, Rows, Source
from cfvision.data.manifest import Manifest
from cfvision.data.pairs.edits import Edits
from cfvision.errors import UserError, some

FIELDS = ("image", "target", "group", "twin", "twin_group")
LARGEST_DEFAULT_SIDE = 224
PROBED_ITEMS = 16


class Items(Source):
    """One field of some items of the data sets, read anew for each batch, so that their transforms apply.

    Attributes:
        places: Each input's split and its index there.
        hashes: Each input's hash when it was first read.
    """

    def __init__(
        self, datasets: Mapping[str, Any], field: str, places: Sequence[tuple[str, int]], hashes: list[str]
    ) -> None:
        self.datasets, self.field, self.places, self.hashes = datasets, field, places, hashes

    def __len__(self) -> int:
        return len(self.places)

    def take(self, rows: Rows) -> "Items":
        return Items(self.datasets, self.field, [self.places[row] for row in rows], [self.hashes[row] for row in rows])

    @cached_property
    def varies(self) -> bool:  # type: ignore[override]
        return any(_hash(self._input(row)) != self.hashes[row] for row in range(min(len(self), PROBED_ITEMS)))

    @cached_property
    def rescaled(self) -> bool:
        """Whether the images leave the range from 0 to 1 by more than bicubic resizing does."""
        probed = np.arange(min(len(self), PROBED_ITEMS))
        return self.are_images and bool(np.abs(self.reader(self.side)(probed) - 0.5).max() > 0.75)

    @property
    def are_images(self) -> bool:  # type: ignore[override]
        return np.ndim(self._input(0)) > 1

    @property
    def side(self) -> int:
        """A tensor's own side, since the user's transforms chose it."""
        first = self._input(0)
        return min(*first.size, LARGEST_DEFAULT_SIDE) if isinstance(first, Image.Image) else first.shape[-1]

    def reader(self, side: int) -> Reader:
        return _ItemReader(self, side)

    def _input(self, row: int) -> Any:
        split, index = self.places[row]
        return _fields(self.datasets[split][index], split, index)[self.field]


@dataclass
class _ItemReader:
    items: Items
    side: int
    thread_safe = False

    def __call__(self, rows: Rows) -> NDArray[np.float32]:
        if not len(rows):
            return self(np.arange(1))[:0]
        return torch.stack([self._floats(self.items._input(row)) for row in rows]).numpy()

    def _floats(self, image: Image.Image | torch.Tensor) -> torch.Tensor:
        if isinstance(image, Image.Image):
            image = functional.pil_to_tensor(square(image.convert("RGB"), self.side))
        elif image.ndim == 1:
            return image.float()
        return resize(functional.to_dtype(image, scale=True)[None], self.side)[0].permute(1, 2, 0)


@dataclass(kw_only=True)
class TorchDatasets(DataSet):
    """Items of `(image, target, group)`, optionally with a twin and its group after them, or dicts with those keys."""

    datasets: Any = None

    def without_copies(self, manifest: Manifest, parted: np.ndarray) -> Manifest:
        """Refuse copies across the splits. Your own Trainer would show no note that they were left out."""
        raise UserError(
            f"Some images are in two Datasets: {parted.sum():,} images are copies of a test or validation image "
            f"({some(manifest.frame['id'][parted], 3)}). Remove them."
        )

    def read(self, root: Path | None, run_seed: int) -> Samples:
        rows = []
        for split, dataset in self.datasets.items():
            for index in range(len(dataset)):
                item = _fields(dataset[index], split, index)
                labels = {name: _label(item.get(name)) for name in ("target", "group", "twin_group")}
                hashes = {name: _hash(item[name]) if name in item else "" for name in ("image", "twin")}
                rows.append({"id": f"{split}-{index}", "split": split, "place": (split, index)} | labels | hashes)
        table = pd.DataFrame(rows, columns=["id", "split", "place", *FIELDS])
        paired = table[table["twin"] != ""]
        inputs = Items(self.datasets, "image", list(table["place"]), list(table["image"]))
        twins = Items(self.datasets, "twin", list(paired["place"]), list(paired["twin"]))
        if inputs.take(paired.index.to_numpy()).varies or twins.varies:
            raise UserError(
                "The Dataset gives another image each time it is read, so a pair's sides would differ by more than "
                "the edit. Leave out its random transforms, and pass augment={'crop': 0.875, 'flip': True}."
            )
        edits = [Edits("cf", "group", list(paired["id"]), twins, list(paired["twin_group"]))] if len(twins) else []
        return Samples(table[["id", "split", "target", "group"]], inputs, edits=edits)


def _fields(item: Any, split: str, index: int) -> dict[str, Any]:
    """An item's fields by name, with its inputs as PIL images or tensors."""
    if isinstance(item, tuple | list):
        item = dict(zip(FIELDS, item, strict=False))
    if not isinstance(item, Mapping) or any(item.get(name) is None for name in FIELDS[:2]) or "group" not in item:
        raise UserError(f"Item {index} of the {split} Dataset must be (image, target, group), or a dict of those.")
    fields = {name: item[name] for name in FIELDS if item.get(name) is not None}
    for name in fields.keys() & {"image", "twin"}:
        if not isinstance(fields[name], Image.Image):
            fields[name] = torch.as_tensor(fields[name])
            shape = tuple(fields[name].shape)
            if len(shape) != 1 and shape != (3, *shape[-1:], *shape[-1:]):
                raise UserError(
                    f"Item {index} of the {split} Dataset has the shape {shape}. Give a PIL image, a tensor of "
                    "(3, side, side), or a vector of features."
                )
    return fields


def _label(value: Any) -> str:
    if isinstance(value, torch.Tensor | np.ndarray | list) and np.prod(np.shape(value)) != 1:
        raise UserError(f"A target or group must be one label, such as a class's index, and not {value}.")
    return "" if value is None else str(value.item() if hasattr(value, "item") else value)


def _hash(image: Image.Image | torch.Tensor) -> str:
    return hashlib.sha256(np.asarray(image).tobytes()).hexdigest()
