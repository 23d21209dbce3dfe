"""A column's cells as numbers or as categories."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cfvision.errors import UserError
from cfvision.utils.numbers import is_number, read_numbers
from cfvision.utils.vocabulary import label_key, null_labels

LARGEST = 1e30
MANY_NUMBERS = 15


def is_missing(column: pd.Series, missing: Collection[str] | None = None) -> pd.Series:
    """Which cells hold no value."""
    return column.isna() if column.dtype.kind == "f" else column.isin(null_labels(list(column.unique()), missing))


def holds_numbers(column: pd.Series) -> bool:
    """Whether a column is one of numbers. Words among them are then an error, and no reason for categories."""
    if column.dtype.kind == "f":
        return True
    counts = column[~is_missing(column)].value_counts()
    numeric = np.array([is_number(cell) for cell in counts.index], bool)
    if not numeric.any():
        return False
    return bool(counts[numeric].sum() >= 0.9 * counts.sum() or numeric.sum() >= max(MANY_NUMBERS, 0.75 * len(counts)))


def numbers(column: pd.Series, where: object, of_inputs: bool = False) -> np.ndarray:
    """A column as floats, NaN where missing."""
    if column.dtype.kind == "f":
        return column.to_numpy(float)
    categorical = ", name a column of categories in --data.categorical," if of_inputs else ""
    parsed = read_numbers(column, where, f"Mend it{categorical} or list such words in --data.missing.")
    if (huge := parsed.abs() > LARGEST).any():
        line = huge.idxmax()
        raise UserError(f"{where}, line {line}: {column.name} is {column[line]!r}, beyond the limit of {LARGEST:g}.")
    return parsed.to_numpy(float)


def categories(column: pd.Series) -> pd.Series:
    """A column with one spelling for each category."""
    return column.map({cell: label_key(str(cell)) for cell in column.unique()}).astype(object)
