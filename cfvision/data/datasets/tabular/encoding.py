"""Columns to a matrix. What is fitted on the training rows is plain data, which a run stores in its schema."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.datasets.tabular.cells import numbers
from cfvision.data.labels import codes_of
from cfvision.data.sources import Reader, Rows, Source, array_hash
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import Vocabulary

MAX_CATEGORIES = 100
MAX_CELLS = 2**30
Scaling = Literal["standard", "minmax"]
Code = dict[str, Any]
"""One column's encoding: its `name`, and either its `categories` or its `fill`, `centre`, `spread` and `flag`."""


class Features(Source):
    """Encoded rows, as float32 of shape (n, columns)."""

    def __init__(self, array: NDArray[np.float32]) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def take(self, rows: Rows) -> "Features":
        return Features(self.array[rows])

    @cached_property
    def digest(self) -> str:
        return array_hash(self.array)

    def reader(self, side: int) -> Reader:
        return self._read

    def _read(self, rows: Rows) -> NDArray[np.float32]:
        return self.array[rows]


def fit_numbers(name: str, values: np.ndarray, scaling: Scaling) -> Code:
    """Scale a column. A missing value becomes the mean, and is flagged in a second input if training has any."""
    known = values[~np.isnan(values)]
    centre, spread = (known.mean(), known.std()) if scaling == "standard" else (known.min(), np.ptp(known))
    return {
        "name": name,
        "fill": float(known.mean()),
        "centre": float(centre),
        "spread": float(spread) if np.ptp(known) else 1.0,
        "flag": len(known) < len(values),
    }


def fit_categories(name: str, keys: pd.Series) -> Code:
    """One input for each of the commonest categories. An empty cell is a category like any other."""
    counts = keys.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    return {"name": name, "categories": list(counts.index[:MAX_CATEGORIES])}


def encode(table: pd.DataFrame, codes: Sequence[Code], where: object) -> Features:
    """A table's rows as the model takes them. A category without an input of its own sets none."""
    widths = [len(code["categories"]) if "categories" in code else 1 + code["flag"] for code in codes]
    if len(table) * sum(widths) > MAX_CELLS:
        raise UserError(
            f"{len(table):,} rows of {sum(widths):,} inputs exceed the limit of {MAX_CELLS:,} cells. "
            "Use fewer rows (data.subsample) or columns (data.exclude)."
        )
    matrix = np.zeros((len(table), sum(widths)), np.float32)
    for code, start in zip(codes, np.cumsum([0, *widths]), strict=False):
        column = table[code["name"]]
        if "categories" in code:
            place = codes_of(column, Vocabulary(code["categories"]))
            matrix[place >= 0, start + place[place >= 0]] = 1
        else:
            values = numbers(column, where, of_inputs=True)
            matrix[:, start] = (np.nan_to_num(values, nan=code["fill"]) - code["centre"]) / code["spread"]
            if code["flag"]:
                matrix[:, start + 1] = np.isnan(values)
    return Features(matrix)


def surprises(table: pd.DataFrame, codes: Sequence[Code], where: object) -> list[str]:
    """What `encode` has to fill in for these rows, in words."""
    found = []
    for code in codes:
        name, column = code["name"], table[code["name"]]
        if "categories" not in code:
            if count := np.isnan(numbers(column, where)).sum():
                found.append(f"{name} is missing in {count:,} rows, which take the training mean, {code['fill']:g}.")
        elif len(unseen := column[codes_of(column, Vocabulary(code["categories"])) < 0]):
            listed = some(map(repr, unseen.unique()))
            found.append(f"{name} has a value that the model does not know in {len(unseen):,} rows: {listed}.")
    return found
