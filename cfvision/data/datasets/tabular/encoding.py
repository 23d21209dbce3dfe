"""Which columns may be inputs, and their encoding, which is fitted on the training rows and stored with a run."""

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from cfvision.data.inputs.sources import Features
from cfvision.data.reading.columns import codes_of, numbers
from cfvision.errors import UserError, some, words_of
from cfvision.utils.vocabulary import Vocabulary

MAX_CATEGORIES = 100
MAX_CELLS = 2**30
Scaling = Literal["standard", "minmax"]
Code = dict[str, Any]
"""One column's encoding: its `name`, and either its `categories` or its `fill`, `centre`, `spread` and `flag`."""
AS_CATEGORIES = ", name a column of categories in --data.categorical,"
MIN_ROWS = 10
COMMON = 5
ERRORS_LEFT = 0.1
RANK_CORRELATION = 0.99
RANKED_ROWS = 2000
DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})(?:[ t].*)?"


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
            values = numbers(column, where, AS_CATEGORIES)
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


def reveals(values: pd.Series, target: np.ndarray) -> bool:
    """Whether one column of floats or categories all but settles the target, over the training rows.

    For classes, a rule on that column alone avoids 90% of the errors of always answering the commonest class. For a
    number, the rank correlation is at least 0.99, or the categories explain as much of its variance.
    """
    numeric = values.dtype.kind == "f"
    values = values.reset_index(drop=True)
    if not numeric:
        # Rare categories are pooled, since each would otherwise predict its own rows.
        values = values.where(values.map(values.value_counts()) >= COMMON)
    if target.dtype.kind == "f":
        return _tracks(values, pd.Series(target), numeric)
    baseline = len(target) - np.bincount(target).max()
    cells = pd.DataFrame({"value": values, "target": target}).groupby(["value", "target"], dropna=False).size()
    best = cells.sort_values(kind="stable").reset_index(name="count").drop_duplicates("value", keep="last")
    errors = len(target) - best["count"].sum()
    if numeric:
        # Each threshold beyond those that the classes need counts as an error, for the same reason.
        answers = best.dropna().sort_values("value")["target"].to_numpy()
        errors += np.count_nonzero(np.diff(answers)) - max(0, len(set(answers)) - 1)
    return bool(baseline >= MIN_ROWS and errors <= ERRORS_LEFT * baseline)


def identifies(values: pd.Series, rows: int) -> bool:
    """Whether a column is a key, a date, free text, or a counter of the file's rows, of which there are so many."""
    words = " ".join(words_of(str(values.name)))
    known = values.dropna() if values.dtype.kind == "f" else values[values != ""]
    if values.dtype.kind != "f" and len(known) and known.drop_duplicates().str.fullmatch(DATE).all():
        return True
    if len(known) < 2 * MIN_ROWS or known.nunique() <= len(known) / 2:
        return False
    if values.dtype.kind != "f" or re.search(r"(?<![a-z])(id|uuid|key)$|^(index|row|unnamed.*)$", words):
        return True
    steps = np.diff(known)
    return bool((known % 1 == 0).all() and np.ptp(known) < 2 * rows and ((steps > 0).all() or (steps < 0).all()))


def _tracks(values: pd.Series, target: pd.Series, numeric: bool) -> bool:
    if numeric:
        values, target = values.dropna(), target[values.notna()]
        stride = max(1, len(values) // RANKED_ROWS)
        values, target = values.iloc[::stride], target.iloc[::stride]
    if len(values) < 2 * MIN_ROWS or values.nunique() < 2 or target.nunique() < 2:
        return False
    fitted = values.rank() if numeric else target.groupby(values, dropna=False).transform("mean")
    return fitted.nunique() > 1 and abs(fitted.corr(target.rank() if numeric else target)) >= RANK_CORRELATION
