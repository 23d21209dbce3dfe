"""Training batches for the learned editor."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cfvision.data.inputs.sources import Reader, Rows

SMALLEST_CELL = 8


class EditorBatch(NamedTuple):
    """n images to edit, and then for each a real image of its wanted group.

    Attributes:
        pixels: (2n, height, width, 3) uint8, of the box around the region.
        labels: (2n, columns) the group and then each kept column.
    """

    pixels: Tensor
    labels: Tensor


class MatchedBatches:
    """The batch of each step, drawn from the step's number alone. Every group is edited equally often.

    The real image beside an edit has the wanted group and the edit's kept labels. So where men smile less than women,
    a smile does not give an edit away, and the editor gains nothing by changing it. If fewer than eight training images
    have those labels, any image of the group stands in.
    """

    def __init__(
        self,
        read: Reader,
        rows: Rows,
        labels: NDArray[np.int64],
        box: tuple[slice, slice],
        size: int,
        flip: bool,
        seed: int,
    ) -> None:
        self.read, self.rows, self.labels = read, rows, labels[rows]
        self.box, self.size, self.flip, self.seed = box, size, flip, seed
        frame = pd.DataFrame(self.labels)
        self.groups: dict[int, Rows] = frame.groupby(0).indices
        cells = frame.groupby(list(frame)).indices
        self.cells: dict[tuple[int, ...], Rows] = {key: at for key, at in cells.items() if len(at) >= SMALLEST_CELL}

    def __getitem__(self, step: int) -> EditorBatch:
        random, count = np.random.default_rng([self.seed, step]), len(self.groups)
        shown = random.integers(count, size=self.size)
        wanted = (shown + random.integers(1, count, size=self.size)) % count
        rows = [_any(self.groups[group], random) for group in shown]
        for row, group in zip(rows.copy(), wanted, strict=True):
            rows.append(_any(self.cells.get((group, *self.labels[row, 1:]), self.groups[group]), random))
        pixels = self.read(self.rows[rows])
        if self.flip:
            mirrored = random.random(len(rows)) < 0.5
            pixels[mirrored] = pixels[mirrored, :, ::-1]
        return EditorBatch(torch.from_numpy(pixels[:, *self.box].copy()), torch.from_numpy(self.labels[rows]))


class Steps:
    """The step numbers of an epoch. Lightning calls `set_epoch`, also when it resumes."""

    def __init__(self, per_epoch: int) -> None:
        self.per_epoch, self.epoch = per_epoch, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.per_epoch

    def __iter__(self) -> Iterator[int]:
        yield from range(self.epoch * self.per_epoch, (self.epoch + 1) * self.per_epoch)


def _any(rows: Rows, random: np.random.Generator) -> int:
    return int(rows[random.integers(len(rows))])
