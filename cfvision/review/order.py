"""The order of a review: shared blocks, each shuffled anew for every reviewer.

In wholly independent orders, a large set would get one vote on most pairs before it got five on any.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.manifest import SPLITS
from cfvision.errors import UserError, choose
from cfvision.review.pairs import PairSet
from cfvision.utils.files import stable_seed

BLOCK = 200


class Order:
    """The pairs to serve: test before validation before training, and otherwise at random.

    Nothing that a model says of a pair moves it, so a review that stops early has seen a random sample of its split.

    Attributes:
        ids: The pairs in that shared order.
        keys: What the page calls each pair. It tells neither a file's name nor a place in the order.
    """

    def __init__(self, pairs: PairSet, salt: str, splits: Sequence[str] = ()) -> None:
        split = pairs.table["split"].str.lower()
        if splits:
            split = split[split.isin([choose(name, filter(None, split.unique()), "split") for name in splits])]
        if split.empty:
            raise UserError(f"{pairs.path} has no pair with the status ok, so there is nothing to review.")
        ranks = split.map({name: rank for rank, name in enumerate(SPLITS)}).fillna(len(SPLITS))
        keys = [hashlib.sha256(f"{salt}{pair_id}".encode()).hexdigest()[:20] for pair_id in split.index]
        frame = pd.DataFrame({"split": ranks, "key": keys}).sort_values(["split", "key"], ascending=False)
        self.ids: list[str] = frame.index.tolist()
        self.keys: list[str] = frame["key"].tolist()
        self._salt = salt

    def walk(self, person: int, wanted: NDArray[np.bool_]) -> Iterator[int]:
        """The positions marked in `wanted`, in this person's own order, which a restart does not change."""
        start = 0
        while wanted[start:].any():
            start += int(wanted[start:].argmax()) // BLOCK * BLOCK
            size = min(BLOCK, len(wanted) - start)
            block = start + np.random.default_rng(stable_seed(self._salt, person, start)).permutation(size)
            yield from block[wanted[block]].tolist()
            start += size
