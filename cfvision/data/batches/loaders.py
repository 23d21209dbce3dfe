"""The order of the samples, and what the data loaders of training and of evaluation are made of."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DistributedSampler

from cfvision.data.batches.batch import BatchMaker, Readers, share_of
from cfvision.data.inputs.sources import Reader, Rows
from cfvision.data.manifest import Manifest, Role
from cfvision.errors import UserError
from cfvision.utils.cores import count_cores
from cfvision.utils.files import stable_seed

PIXELS_PER_BATCH = {"cpu": 2**17, "cuda": 2**23, "mps": 2**21}
TABLE_BATCH = 4096
MAX_WORKERS = 8


class Sampler(ABC):
    """Orders one epoch."""

    @abstractmethod
    def order(self, frame: pd.DataFrame, random: np.random.Generator) -> Rows:
        """As many positions in `frame`, the manifest's training rows, as it has rows. Batches are cut from them."""


class Shuffled(Sampler):
    """Each sample once."""

    def order(self, frame: pd.DataFrame, random: np.random.Generator) -> Rows:
        return random.permutation(len(frame))


class Stratified(Sampler):
    """Each sample once, with every group spread evenly, so that each batch has the groups' overall shares.

    The samples of unknown group are spread evenly too.
    """

    def order(self, frame: pd.DataFrame, random: np.random.Generator) -> Rows:
        place = np.empty(len(frame))
        for members in frame.groupby("group").indices.values():
            place[random.permutation(members)] = (np.arange(len(members)) + random.random()) / len(members)
        return np.argsort(place)


class Balanced(Sampler):
    """Draws with replacement, with probability inverse to the size of the sample's cell: "SS" in Jung et al. (2024).

    Samples of unknown group are taken to fall into the groups as the known ones of their class do. Each is drawn as
    rarely as any of its class, and the known samples are drawn more often, to make up what their cells then lack.

    Args:
        by: Equalise group × target cells, groups or targets. For regression, cells are the groups.
    """

    def __init__(self, by: Literal["cell", "group", "target"] = "cell") -> None:
        self.by = by

    def order(self, frame: pd.DataFrame, random: np.random.Generator) -> Rows:
        weights = self.weights(frame)
        return random.choice(len(frame), len(frame), p=weights / weights.sum())

    def weights(self, frame: pd.DataFrame) -> np.ndarray:
        """How often each row is drawn, up to a factor."""
        group, regression = frame["group"].to_numpy(), frame["target"].dtype.kind == "f"
        target = np.zeros_like(group) if regression else frame["target"].to_numpy()
        if self.by == "target" and not regression:
            return 1 / np.bincount(target)[target]
        if group.max() < 0:
            raise UserError("Balanced needs groups, and no training sample has a known one. Try --sampler.by target.")
        counts = np.zeros((group.max() + 2, target.max() + 1))
        np.add.at(counts, (group + 1, target), 1)
        unknown, known = counts[0], counts[1:]
        seen = np.where(known.any(axis=0), known, known.sum(axis=1, keepdims=True))
        imputed = unknown * seen / seen.sum(axis=0)
        total = known + imputed
        sizes = total if self.by == "cell" else total.sum(axis=1, keepdims=True)
        weights = np.divide(1, sizes, out=np.ones_like(total), where=total > 0)
        least = np.where(total > 0, weights, weights.max()).min(axis=0)
        return np.vstack([least, weights + (weights - least) * imputed / known.clip(min=1)])[group + 1, target]


class SameOnAllDevices(DistributedSampler):
    """Yields the numbers below `count` on every device, since the devices share out each batch and not the batches.

    Being a `DistributedSampler` already, it is not replaced by Lightning's, which would pad and reshuffle.
    """

    def __init__(self, count: int) -> None:
        super().__init__(range(count), num_replicas=1, rank=0, shuffle=False)  # type: ignore[arg-type]


class EpochSampler(SameOnAllDevices):
    """The rows and the seed of each training batch. An incomplete last batch is dropped."""

    def __init__(self, manifest: Manifest, sampler: Sampler, batch_size: int, seed: int) -> None:
        self.rows = manifest.rows("train")
        super().__init__(len(self.rows) // batch_size)
        self.frame, self.sampler, self.batch_size, self.seed = manifest.frame.iloc[self.rows], sampler, batch_size, seed

    def __iter__(self) -> Iterator[tuple[Rows, int]]:
        order, random = self.order(self.epoch)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            yield order[start : start + self.batch_size], int(random.integers(2**62))

    def order(self, epoch: int) -> tuple[Rows, np.random.Generator]:
        """An epoch's rows, and the generator that drew them."""
        random = np.random.default_rng(stable_seed("order", self.seed, epoch))
        return self.rows[self.sampler.order(self.frame, random)], random


@dataclass
class BatchSource:
    """The training batches of a run.

    Attributes:
        threads: How many may read ahead the batches that a solver draws.
    """

    maker: BatchMaker
    sampler: EpochSampler
    threads: int = 0


@dataclass
class ViewInputs:
    """One version of some of a split's samples: as they are, edited, or as the factual side of a pair.

    Attributes:
        role: The twins' role; None for the samples themselves.
        factual: Whether this is the factual side of those twins.
        at: The samples' positions within the split.
        group: The group that each input shows.
        inputs: This device's share of the inputs, as they are stored.
    """

    role: Role | None
    factual: bool
    at: Rows
    group: Tensor
    inputs: Tensor

    def pin_memory(self) -> "ViewInputs":
        """These inputs in pinned memory, as a `DataLoader` asks."""
        return replace(self, group=self.group.pin_memory(), inputs=self.inputs.pin_memory())


@dataclass
class SplitBatches:
    """A split in natural order, each sample once. A batch holds the samples' view, and then those of their twins."""

    manifest: Manifest
    readers: Readers
    rows: Rows
    roles: Collection[str]
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def __post_init__(self) -> None:
        self.size = evaluation_batch_size(self.readers.inputs, self.device) * self.world_size

    def __len__(self) -> int:
        return -(-len(self.rows) // self.size)

    def __getitem__(self, number: int) -> list[ViewInputs]:
        start = number * self.size
        rows = self.rows[start : start + self.size]
        group = self.manifest.label_arrays[1][rows]

        def view(role: Role | None, factual: bool, at: Rows, shown: Rows, read: Reader, positions: Rows) -> ViewInputs:
            inputs = read(positions[share_of(len(positions), self.rank, self.world_size)])
            return ViewInputs(role, factual, start + at, torch.from_numpy(shown), torch.from_numpy(inputs))

        views = [view(None, False, np.arange(len(rows)), group, self.readers.inputs, rows)]
        for role, twins in self.manifest.twins.items():
            at, positions = twins.find(rows)
            if role in self.roles and len(at):
                views.append(view(role, False, at, twins.group[positions], self.readers.edited[role], positions))
                if role in self.readers.factual:
                    views.append(view(role, True, at, group[at], self.readers.factual[role], positions))
        return views


def is_thread_safe(read: Reader) -> bool:
    """Whether several threads may read at once. A user's Dataset may hold an open file, or draw random numbers."""
    return getattr(read, "thread_safe", True)


def reading_threads(read: Reader, device: torch.device) -> int:
    """How many threads should read for evaluation. A model on the CPU needs the cores itself."""
    return min(MAX_WORKERS, count_cores()) if device.type != "cpu" and is_thread_safe(read) else 1


def evaluation_batch_size(read: Reader, device: torch.device) -> int:
    """As many of these inputs as suit the device."""
    first = read(np.arange(1))
    if first.ndim == 2:
        return TABLE_BATCH
    return max(8, PIXELS_PER_BATCH.get(device.type, PIXELS_PER_BATCH["mps"]) // first.shape[1] ** 2)
