"""A data set's label columns as strata, within which the groups can be compared."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from cfvision.data.manifest import Manifest
from cfvision.data.reading.columns import Codes, encode, is_missing, numbers
from cfvision.errors import UserError, fold
from cfvision.utils.vocabulary import MISSING

MOST_NUMBERS = 10  # A column with more distinct numbers is a measurement.
QUINTILES = (0.2, 0.4, 0.6, 0.8)
RESTATES = "it restates the group"


def strata(manifest: Manifest, source: Callable[[str], str] = str) -> tuple[dict[str, Codes], dict[str, str]]:
    """Each row's stratum in the columns besides the target and the group; and the reason for each that has none.

    Each value is a stratum, and so are the rows without one. A measurement is cut at its training quintiles.

    Args:
        manifest: The samples.
        source: The column that a column is computed from, or else its own name.
    """
    schema, train = manifest.schema, manifest.rows("train")
    categories = {code["name"] for code in schema.inputs if "categories" in code}
    group_sources = {fold(source(name)) for name in schema.group_columns}
    found, skipped = {}, {}
    for name, column in manifest.attributes.items():
        if name in (schema.target, *schema.group_columns):
            continue
        codes = read_labels(column)[0]
        values = len(set(codes[train]) - {MISSING})
        if fold(source(name)) in group_sources:
            skipped[name] = RESTATES
        elif values < 2:
            skipped[name] = "it does not vary in the training split"
        elif values > MOST_NUMBERS and name not in categories and (sizes := _measurements(column)) is not None:
            bands = np.digitize(sizes, np.nanquantile(sizes[train], QUINTILES), right=True)
            found[name] = np.where(np.isnan(sizes), MISSING, bands)
        else:
            found[name] = codes
    return found, skipped


def read_labels(column: pd.Series) -> tuple[Codes, list[str]]:
    """Number the labels as a target's would be, with MISSING for an empty cell or a mark such as `NA`."""
    text = _text(column)
    known = ~is_missing(text).to_numpy()
    if text[known].nunique() == 1:  # Beside a single label, as `-` is beside `+`, a mark is a label itself.
        known = (text != "").to_numpy()
    codes = np.full(len(column), MISSING)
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
