"""A column of text as numbers, as categories, or as class and group indices."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.errors import UserError, some
from cfvision.utils.numbers import is_number, read_numbers
from cfvision.utils.vocabulary import (
    MAX_CLASSES,
    MAX_GROUPS,
    MISSING,
    Vocabulary,
    gather_labels,
    label_key,
    null_labels,
    require_distinct_letters,
    require_no_errors,
    unknown_groups,
    usual_positive,
)

Codes = NDArray[np.int64]
LARGEST = 1e30
MANY_NUMBERS = 15


def encode(
    column: pd.Series, order: Sequence[str] = (), nulls: Collection[str] | None = None, notes: list[str] | None = None
) -> tuple[Codes, list[str]]:
    """Number a column's labels, in the given order or else in natural order. Each keeps its commonest spelling.

    Args:
        column: Text.
        order: Every label, if they are known. Those that do not occur are left out.
        nulls: The cells that have no label, and get -1. By default the usual null words.
        notes: Receives a remark on spellings that were merged.
    """
    counts = column.value_counts()
    counts = counts[counts > 0]
    nulls = null_labels(list(counts.index)) if nulls is None else nulls
    known = {label: int(count) for label, count in counts.items() if label not in nulls}
    if order:
        listed = Vocabulary(order)
        if foreign := [label for label in known if listed.find(label) == MISSING]:
            raise UserError(f"The column {column.name} holds {some(foreign)}, and not only {some(order, 10)}.")
        labels = Vocabulary(order[code] for code in sorted(set(map(listed.find, known))))
    else:
        remarks: list[str] = []
        labels = gather_labels([known], remarks)
        if notes is not None:
            notes += [f"{column.name}: {remark[0].lower()}{remark[1:].rstrip('.')}" for remark in remarks]
    return codes_of(column.astype(object).mask(column.isin(nulls), ""), labels), labels.names


def codes_of(column: pd.Series, labels: Vocabulary) -> Codes:
    """Each cell's position among known labels, or -1."""
    rows, cells = pd.factorize(column.to_numpy(object))
    return np.array([*map(labels.find, cells), MISSING], np.int64)[rows]


def encode_target(
    column: pd.Series, order: Sequence[str], positive: str | None, notes: list[str]
) -> tuple[Codes, list[str]]:
    """Number the classes of a column without gaps. Of two, the positive one comes second."""
    cells = set(column.unique())
    if len(cells) > 10 * MAX_CLASSES:
        raise UserError(f"The target {column.name} has {len(cells):,} values; it needs 2 to {MAX_CLASSES:,}.")
    require_no_errors(cells, str(column.name))
    if not order:
        require_distinct_letters(cells, "--data.classes")
    codes, classes = encode(column, order, (), notes)
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"The target {column.name} has {len(classes):,} values; it needs 2 to {MAX_CLASSES:,}.")
    at = usual_positive(classes) if positive is None else Vocabulary(classes).find(positive)
    if positive is not None and (len(classes) != 2 or at == MISSING):
        raise UserError(f"data.positive is {positive!r}, and must be one of two classes. They are {some(classes, 10)}.")
    return (1 - codes, classes[::-1]) if at == 0 else (codes, classes)


def encode_groups(
    columns: pd.DataFrame, orders: Mapping[str, Sequence[str]], missing: Collection[str] | None, notes: list[str]
) -> tuple[Codes, list[list[str]]]:
    """Number the combinations of these columns that occur, and give each one's values. With a gap, a row gets -1."""
    codes, names = np.empty(columns.shape, np.int64), []
    for at, (name, column) in enumerate(columns.items()):
        nulls = unknown_groups(list(column.unique()), str(name), missing, "--data.missing")
        codes[:, at], labels = encode(column, orders.get(str(name), ()), nulls, notes)
        names.append(labels)
    known = (codes != MISSING).all(axis=1)
    combinations, inverse = np.unique(codes[known], axis=0, return_inverse=True)
    if not 2 <= len(combinations) <= MAX_GROUPS:
        raise UserError(f"The group {','.join(columns)} has {len(combinations):,} values; it needs 2 to {MAX_GROUPS}.")
    group = np.full(len(columns), MISSING, np.int64)
    group[known] = inverse.reshape(-1)
    return group, [[names[at][code] for at, code in enumerate(row)] for row in combinations]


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


def numbers(column: pd.Series, where: object, remedy: str = "") -> np.ndarray:
    """A column as floats, NaN where missing. `remedy` is a further way out, should a cell be no number."""
    if column.dtype.kind == "f":
        return column.to_numpy(float)
    parsed = read_numbers(column, where, f"Mend it{remedy} or list such words in --data.missing.")
    if (huge := parsed.abs() > LARGEST).any():
        line = huge.idxmax()
        raise UserError(f"{where}, line {line}: {column.name} is {column[line]!r}, beyond the limit of {LARGEST:g}.")
    return parsed.to_numpy(float)


def measurements(column: pd.Series) -> np.ndarray | None:
    """A column of any type as floats, if it holds some numbers and nothing else."""
    try:
        values = numbers(as_cells(column), column.name)
    except UserError:
        return None
    return None if np.isnan(values).all() else values


def as_cells(column: pd.Series) -> pd.Series:
    """A column of any type as text, which is empty where it has no value."""
    return column.astype(str).astype(object).where(column.notna(), "")


def categories(column: pd.Series) -> pd.Series:
    """A column with one spelling for each category."""
    return column.map({cell: label_key(str(cell)) for cell in column.unique()}).astype(object)
