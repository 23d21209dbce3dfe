"""Batches that a solver draws for itself, apart from the sampler's."""

import numpy as np
import pandas as pd
import torch

from cfvision.data.batch import Batch, BatchMaker
from cfvision.methods.parts import SAMPLING_WEIGHT


class Strata:
    """The training rows of each group or, if `by_class`, of each group × target cell that has any."""

    def __init__(self, maker: BatchMaker, by_class: bool) -> None:
        self.maker, rows = maker, maker.manifest.rows("train")
        train: pd.DataFrame = maker.manifest.frame.iloc[rows]
        self.pools = [rows[at] for at in train.groupby(["group", "target"] if by_class else "group").indices.values()]
        self.rows, self.sizes = np.concatenate(self.pools), np.array([[len(pool)] for pool in self.pools])
        self.starts, self.shares = self.sizes.cumsum(axis=0) - self.sizes, (self.sizes / len(rows)).astype(np.float32)

    def draw(self, size: int, random: np.random.Generator) -> Batch:
        """`size` rows of each stratum in turn, with the weights that make them stand for the training split."""
        rows = self.rows[self.starts + random.integers(self.sizes, size=(len(self.sizes), size))].ravel()
        batch = self.maker[rows, int(random.integers(2**62))]
        batch.extras[SAMPLING_WEIGHT] = torch.from_numpy(self.shares.repeat(size))
        return batch
