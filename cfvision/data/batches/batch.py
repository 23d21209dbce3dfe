"""Batches of samples, each followed by its counterfactual twin where it has one."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cfvision.data.batches.augment import Augment
from cfvision.data.inputs.sources import Reader, Rows
from cfvision.data.manifest import Manifest
from cfvision.utils.hardware import upload


@dataclass
class Batch:
    """The labels of n samples, m of which have a twin. With several devices, every one holds all the labels.

    Attributes:
        index: (n,) manifest rows.
        target: (n,) class indices, or floats for regression.
        group: (n,) group indices, or -1 where unknown.
        paired: (m,) the positions, within the batch, of the samples with a twin.
        cf_group: (m,) the group that each twin shows, or -1 where unknown.
        extras: The manifest's extra numbers, each (n,).
        inputs: The n inputs and then the m twins; or this device's share of them.
        crops: The top, left and flip of each of `inputs`.
        person: (n,) codes that the samples of one person share, or None where all stand alone.
    """

    index: Tensor
    target: Tensor
    group: Tensor
    paired: Tensor
    cf_group: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)
    inputs: Tensor = field(default_factory=lambda: torch.empty(0))
    crops: Tensor | None = None
    person: Tensor | None = None

    def __len__(self) -> int:
        return len(self.index)

    def to(self, device: torch.device) -> "Batch":
        """The batch on a device."""
        return self._map(lambda tensor: upload(tensor, device))

    def pin_memory(self) -> "Batch":
        """The batch in pinned memory. A `DataLoader` passes over a dataclass that lacks this method."""
        return self._map(lambda tensor: tensor.pin_memory())

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        changed: dict = {name: change(value) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, extras={name: change(value) for name, value in self.extras.items()}, **changed)

    def with_twins_as_samples(self) -> "Batch":
        """The labels of all n + m inputs: a twin takes its original's target, and the group that it shows."""

        def extend(values: Tensor) -> Tensor:
            return torch.cat([values, values[self.paired]])

        extras = {name: extend(values) for name, values in self.extras.items()}
        group = torch.cat([self.group, self.cf_group])
        return Batch(extend(self.index), extend(self.target), group, self.paired[:0], self.cf_group[:0], extras)


def labels(manifest: Manifest, rows: Rows, pairs: bool = True) -> Batch:
    """The batch of these rows, without inputs."""
    target, group = manifest.label_arrays
    paired, cf_group = np.zeros((2, 0), np.int64)
    if pairs and (twins := manifest.twins.get("cf")):
        paired, positions = twins.find(rows)
        cf_group = twins.group[positions]
    arrays = rows.astype(np.int64), target[rows], group[rows], paired, cf_group
    index, target_of, group_of, paired_of, cf_group_of = map(torch.from_numpy, arrays)
    extras = {name: torch.from_numpy(values[rows]) for name, values in manifest.extras.items()}
    person = None if manifest.people is None else torch.from_numpy(pd.factorize(manifest.people[rows])[0])
    return Batch(index, target_of, group_of, paired_of, cf_group_of, extras, person=person)


def share_of(count: int, rank: int, world: int) -> slice:
    """The inputs of a batch that one device reads. A batch too small to divide goes whole to every device."""
    if count < 2 * world:
        return slice(0, count)
    return slice(count * rank // world, count * (rank + 1) // world)


@dataclass
class Readers:
    """A manifest's inputs and twins, checked and ready to read at one size, or as a frozen backbone's features.

    Attributes:
        mirrored: Features cannot be flipped, so these are those of the mirrored training images, if training flips.
    """

    inputs: Reader
    edited: dict[str, Reader]
    factual: dict[str, Reader]
    features: bool = False
    mirrored: "Readers | None" = None

    def for_training(self) -> list[Reader]:
        """Those of the samples, the counterfactual twins and the twins' factual sides, as far as they exist."""
        return [self.inputs, *(side["cf"] for side in (self.edited, self.factual) if "cf" in side)]


@dataclass
class BatchMaker:
    """Builds the batch for some rows and a seed. It is a torch `Dataset` whose keys are those two.

    Where a sample has a twin in the batch, its pair's factual image stands in for it, so that the two differ by the
    edit alone.
    """

    manifest: Manifest
    readers: Readers
    augment: Augment
    image_size: int
    pairs: bool
    rank: int = 0
    world: int = 1

    def __getitem__(self, key: tuple[Rows, int]) -> Batch:
        rows, seed = key
        batch = labels(self.manifest, rows, self.pairs)
        count, paired = len(rows), batch.paired.numpy()
        owner = np.concatenate([np.arange(count), paired])
        kind, position = np.zeros_like(owner), rows[owner]  # Each input's place among `readers`, and its row there.
        readers = self.readers.for_training()
        if len(paired):
            twin = self.manifest.twins["cf"].find(rows)[1]
            kind[count:], position[count:] = 1, twin
            if "cf" in self.readers.factual:
                kind[paired], position[paired] = 2, twin
        crops = self.augment.draw(count, self.image_size, seed)
        if crops is not None and self.readers.mirrored:
            kind += len(readers) * crops.numpy()[owner, 2]
            readers += self.readers.mirrored.for_training()
        mine = share_of(len(owner), self.rank, self.world)
        kind, position = kind[mine], position[mine]
        inputs = np.concatenate([readers[number](position[kind == number]) for number in np.union1d(0, kind)])
        if (np.diff(kind) < 0).any():  # They were read kind by kind, and go back into the batch's order.
            inputs = inputs[np.argsort(np.argsort(kind, kind="stable"))]
        return replace(batch, inputs=torch.from_numpy(inputs), crops=None if crops is None else crops[owner[mine]])
