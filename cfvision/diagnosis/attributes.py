"""A data set's label columns as yes-or-no questions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.manifest import Manifest
from cfvision.data.reading.columns import Codes, encode, is_missing, numbers
from cfvision.errors import UserError, fold
from cfvision.utils.vocabulary import MISSING

MOST_VALUES = 50
MOST_NUMBERS = 10  # A column with more distinct numbers is a measurement.
UNKNOWN = -1
RESTATES = "it restates the group"


@dataclass(frozen=True)
class AttributeQuestion:
    """Whether an attribute has one value.

    Attributes:
        attribute: The column.
        value: The value, or a comparison with a number.
        answers: For each manifest row, 1, 0 or UNKNOWN.
    """

    attribute: str
    value: str
    answers: NDArray[np.int8]


def questions(manifest: Manifest, source: Callable[[str], str] = str) -> tuple[list[AttributeQuestion], dict[str, str]]:
    """The questions of all columns but the target and the group, and the reason for each column that has none.

    Two values give one question, and more give one each. A measurement is cut at its median in the training split.

    Args:
        manifest: The samples.
        source: The column that a column is computed from, or else its own name.
    """
    schema, train = manifest.schema, manifest.rows("train")
    categories = {code["name"] for code in schema.inputs if "categories" in code}
    group_sources = {fold(source(name)) for name in schema.group_columns}
    group = manifest.frame["group"].to_numpy()
    grouped = train[group[train] != MISSING]
    groups = np.array(schema.group_values)[group[grouped]]
    asked, skipped = [], {}
    for name, column in manifest.attributes.items():
        if name in (schema.target, *schema.group_columns):
            continue
        codes, labels = read_labels(column)
        counts = np.bincount(codes[train][codes[train] != UNKNOWN])
        values = np.flatnonzero(counts)
        if fold(source(name)) in group_sources:
            skipped[name] = RESTATES
        elif len(values) < 2:
            skipped[name] = "it does not vary in the training split"
        elif manifest.people is not None and _names_people(codes, manifest.people):
            skipped[name] = "it names the people"
        elif len(values) > MOST_NUMBERS and name not in categories and (sizes := _measurements(column)) is not None:
            asked.append(_above_median(name, sizes, sizes[train]))
        elif len(values) > MOST_VALUES and name not in categories:
            skipped[name] = f"it has more than {MOST_VALUES} values, not all numbers"
        elif _settles(codes[grouped], groups):
            skipped[name] = RESTATES
        else:
            commonest = np.sort(values[np.argsort(-counts[values], kind="stable")[:MOST_VALUES]])
            for code in commonest if len(values) > 2 else values[1:]:
                asked.append(AttributeQuestion(name, labels[code], _answers(codes == code, codes != UNKNOWN)))
    return asked, skipped


def read_labels(column: pd.Series) -> tuple[Codes, list[str]]:
    """Number the labels as a target's would be, with UNKNOWN for an empty cell or a mark such as `NA`."""
    text = _text(column)
    known = ~is_missing(text).to_numpy()
    if text[known].nunique() == 1:  # Beside a single label, as `-` is beside `+`, a mark is a label itself.
        known = (text != "").to_numpy()
    codes = np.full(len(column), UNKNOWN)
    codes[known], labels = encode(text[known], nulls=())
    return codes, labels


def _text(column: pd.Series) -> pd.Series:
    return column.astype(str).where(column.notna(), "").astype(object)


def _measurements(column: pd.Series) -> np.ndarray | None:
    """The column as numbers, if it holds nothing else."""
    try:
        return numbers(_text(column), column.name)
    except UserError:
        return None


def _above_median(name: str, sizes: np.ndarray, training: np.ndarray) -> AttributeQuestion:
    median = np.nanmedian(training)
    sign, above = (">", sizes > median) if median < np.nanmax(training) else ("≥", sizes >= median)
    return AttributeQuestion(name, f"{sign} {median:g}", _answers(above, ~np.isnan(sizes)))


def _settles(codes: Codes, groups: np.ndarray) -> bool:
    """Whether a row's label always tells its value in one of the group's columns, as an age tells `over 30`."""
    known = pd.DataFrame(groups[codes != UNKNOWN])
    return bool(((known.nunique() > 1) & (known.groupby(codes[codes != UNKNOWN]).nunique().max() == 1)).any())


def _names_people(codes: Codes, people: np.ndarray) -> bool:
    """Whether each person has one label, and each label one person."""
    known = pd.DataFrame({"label": codes, "person": people})[codes != UNKNOWN].drop_duplicates()
    return bool(known["label"].is_unique and known["person"].is_unique)


def _answers(yes: NDArray[np.bool_], known: NDArray[np.bool_]) -> NDArray[np.int8]:
    return np.where(known, yes, UNKNOWN).astype(np.int8)
