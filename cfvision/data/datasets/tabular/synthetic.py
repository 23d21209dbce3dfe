"""The synthetic regression family of Troxell, Roemer and Montúfar (2026)."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from cfvision.data.datasets.tabular.table import Loaded, TabularDataSet
from cfvision.utils.numbers import Origin

FEATURES, BLOCKS, BLOCK, CORRELATION = 150, 7, 21, 0.3
VARIANTS = list(product((0.2, 0.5), ((0.3, 3.0), (0.7, 6.0)), (0.125, 0.6), ((-3.5, 3.5), (0.0, 3.5)), (False, True)))
"""Group 1's share; the group's effect on features and on the target; the noise; the box; whether it is nonlinear."""


@dataclass(kw_only=True)
class Synthetic(TabularDataSet):
    """150 correlated features, a group, and a target that the group shifts.

    The recipe is the paper's and the random draws are not. A variant's box bounds the predictions, so it is a setting
    of the method and leaves the rows alone.

    Attributes:
        variant: One of the 32 combinations, in the paper's order.
        rows: The rows to draw.
    """

    variant: Annotated[int, Field(ge=0, lt=len(VARIANTS))] = 0
    rows: Annotated[int, Field(ge=100, le=1_000_000)] = 40_000

    terms = "Drawn by cfvision, after the recipe of Troxell, Roemer and Montúfar (2026)."
    usual_inputs = tuple(f"x{number}" for number in range(FEATURES))

    def load(self, root: Path | None) -> Loaded:
        share, (strength, shift), noise, _, nonlinear = VARIANTS[self.variant]
        # The coefficients have a stream of their own, so that fewer rows pose the same problem.
        problem, draw = (np.random.default_rng([self.seed, self.variant, stream]) for stream in range(2))
        group = (draw.random(self.rows) < share).astype(int)
        sign = 2 * group - 1
        features = draw.standard_normal((self.rows, FEATURES))
        shared = draw.standard_normal((self.rows, BLOCKS)).repeat(BLOCK, axis=1)
        blocks = features[:, : BLOCKS * BLOCK]
        blocks[:] = np.sqrt(CORRELATION) * shared + np.sqrt(1 - CORRELATION) * blocks
        marked = problem.choice(FEATURES, 25, replace=False)
        features[:, marked] += strength * sign[:, None] * draw.normal(0, 0.5, (self.rows, len(marked)))
        features = _standardised(features)

        def pick(count: int) -> np.ndarray:
            return features[:, problem.choice(FEATURES, count, replace=False)]

        signal = pick(10) @ problem.normal(0, 1, 10)
        if nonlinear:
            squares = pick(15) ** 2 @ problem.normal(0, 0.4, 15)
            products = sum(pick(2).prod(axis=1) * problem.normal(0, 0.4) for _ in range(7))
            signal = 0.7 * signal + 0.2 * squares + 0.1 * products
        target = _standardised(signal + shift * sign + draw.normal(0, noise, self.rows)) * np.where(group, 1, 0.85)
        table = pd.DataFrame(features, columns=self.usual_inputs)
        table = table.assign(group=pd.Series(group.astype(str), dtype=object), y=target)
        return Loaded(table, Origin(self.name), (f"drawn data: synthetic variant {self.variant}",))


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / values.std(axis=0)
