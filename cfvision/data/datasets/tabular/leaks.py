"""Tests for a column that must not be an input: it gives the target away, or only names or dates the row."""

import re

import numpy as np
import pandas as pd

from cfvision.errors import words_of

MIN_ROWS = 10
COMMON = 5
ERRORS_LEFT = 0.1
RANK_CORRELATION = 0.99
RANKED_ROWS = 2000
DATE = r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](?:\d\d?|[a-z]{3,9})[-/. ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4})(?:[ t].*)?"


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
