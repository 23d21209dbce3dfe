"""Batches that a solver draws for itself, apart from the sampler's."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch

from cfvision.data.batches.batch import Batch, BatchMaker
from cfvision.data.inputs.sources import Rows
from cfvision.methods.parts import SAMPLING_WEIGHT
from cfvision.utils.hardware import pinned

Request = tuple[int, bool]
"""A draw's size, and whether it is balanced."""


class Strata:
    """The training rows of each group or, if `by_class`, of each group × target cell that has any.

    Samples of unknown group tell a group constraint nothing, so they are left out unless `ungrouped` is set.
    """

    def __init__(self, maker: BatchMaker, by_class: bool, ungrouped: bool = False) -> None:
        frame, rows = maker.manifest.frame, maker.manifest.rows("train")
        if not ungrouped:
            rows = rows[frame["group"].to_numpy()[rows] >= 0]
        strata = frame.iloc[rows].groupby(["group", "target"] if by_class else "group").indices
        self.rows = np.concatenate([rows[at] for at in strata.values()])
        self.sizes = np.array([[len(at)] for at in strata.values()])
        self.starts, self.shares = self.sizes.cumsum(axis=0) - self.sizes, (self.sizes / len(rows)).astype(np.float32)

    def draw(self, size: int, random: np.random.Generator) -> Rows:
        """`size` rows of each stratum in turn."""
        return self.rows[self.starts + random.integers(self.sizes, size=(len(self.sizes), size))].ravel()


class _Ahead(NamedTuple):
    request: Request
    state: Mapping[str, Any]  # The generator's, before it chose the rows.
    batch: Future[Batch]


class Draws:
    """An epoch's draws. Threads read those that are expected, and the batches are the same as without them."""

    def __init__(
        self,
        maker: BatchMaker,
        rows: Rows,
        strata: Strata,
        random: np.random.Generator,
        device: torch.device,
        threads: int,
    ) -> None:
        self.maker, self.rows, self.strata, self.random = maker, rows, strata, random
        self.device, self.threads = device, threads
        self._ahead: deque[_Ahead] = deque()
        self._pool: ThreadPoolExecutor | None = None
        self._last: Request | None = None

    def __call__(self, request: Request) -> Batch:
        """The next batch, on the device. A request that is made twice in a row is expected to come again."""
        if self._ahead and self._ahead[0].request != request:
            self._take_back()
        batch = self._ahead.popleft().batch.result() if self._ahead else self._read(request, *self._choose(request))
        if request == self._last:
            self.expect([request] * (self.threads - len(self._ahead)))
        self._last = request
        return batch.to(self.device)

    def expect(self, requests: Iterable[Request]) -> None:
        """Start reading these, after those that are expected already."""
        for request in requests if self.threads else ():
            self._pool = self._pool or ThreadPoolExecutor(self.threads)
            state = self.random.bit_generator.state
            self._ahead.append(_Ahead(request, state, self._pool.submit(self._read, request, *self._choose(request))))

    def rest(self) -> None:
        """End the threads until the next draw. A loader must not fork its workers while one of them holds a lock."""
        self._take_back()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def _take_back(self) -> None:
        if self._ahead:
            self.random.bit_generator.state = self._ahead[0].state
            self._ahead.clear()

    def _choose(self, request: Request) -> tuple[Rows, int]:
        size, balanced = request
        if balanced:
            rows = self.strata.draw(size, self.random)
        else:
            rows = self.rows[self.random.integers(len(self.rows), size=size)]
        return rows, int(self.random.integers(2**62))

    def _read(self, request: Request, rows: Rows, seed: int) -> Batch:
        (size, balanced), batch = request, self.maker[rows, seed]
        if balanced:  # With these weights, the batch stands for the rows that it was drawn from.
            batch.extras[SAMPLING_WEIGHT] = torch.from_numpy(self.strata.shares.repeat(size))
        return pinned(batch, self.device)
