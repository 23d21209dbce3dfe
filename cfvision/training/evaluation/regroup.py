"""Audit a model by further columns of its data: other groups, weights and people."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.data.manifest import Schema
from cfvision.errors import UserError, choose, fold, some
from cfvision.training.folder import RunFolder
from cfvision.utils.numbers import DECIMALS, Origin, read_numbers
from cfvision.utils.tables import as_text
from cfvision.utils.vocabulary import split_names

FROM_DATA = ("group", "weight", "identity")


def run_keywords(
    folder: RunFolder, split: str, root: Path | None, options: dict[str, Any], saved: bool = True
) -> dict[str, Any]:
    """The `data_keywords` of a run.

    Args:
        folder: A finished run.
        split: The split that is audited.
        root: The data set's folder, if it has moved.
        options: Keywords of `audit`.
        saved: Whether the values are for the saved predictions, and not for new ones in the order of the data.
    """
    keywords = data_keywords(options, folder.schema(), lambda: _attributes(folder, split, root, saved))
    if "group" in keywords:
        keywords.setdefault("missing", folder.settings()["data"].get("missing"))
    return keywords


def data_keywords(options: dict[str, Any], schema: Schema, attributes: Callable[[], pd.DataFrame]) -> dict[str, Any]:
    """Keywords of `audit`, with the values of the data's columns that `group`, `weight` and `identity` name.

    `attributes` gives those columns, with a row for each prediction. It is called only if one is named.
    """
    keywords = {name: value for name, value in options.items() if value is not None}
    groups, decimal = keywords.pop("group", []), keywords.pop("decimal", None)
    groups = split_names(groups) if isinstance(groups, str) else list(groups)
    if len(groups) == 1 and list(map(fold, schema.group_columns)) == [fold(groups[0])]:
        groups = []
    named = {role: name for role in FROM_DATA[1:] if isinstance(name := keywords.get(role), str)}
    if named.get("identity") == "none":
        del named["identity"]
    if not groups and not named:
        return keywords
    data = attributes()
    if named.get("identity") == "identity" and "identity" not in data:
        del named["identity"]  # The predictions' own column.
    keywords |= {role: data[choose(name, data, f"{role} column")] for role, name in named.items()}
    if "weight" in named:
        weight = as_text(keywords["weight"].to_frame()).iloc[:, 0]
        mark = DECIMALS[choose(decimal, DECIMALS, "decimal mark")] if decimal else schema.decimal
        keywords["weight"] = read_numbers(weight, Origin("The data", mark, option="--decimal"))
    if groups:
        keywords |= {"group": data[[choose(name, data, "group column") for name in groups]], "groups": None}
    return keywords


def with_data_columns(predictions: pd.DataFrame, keywords: dict[str, Any]) -> pd.DataFrame:
    """The predictions with the data's columns among these keywords, so that the same options audit their file."""
    taken = [pd.DataFrame(value) for value in keywords.values() if isinstance(value, pd.Series | pd.DataFrame)]
    columns = {str(name): values.to_numpy() for table in taken for name, values in table.items()}
    return predictions.assign(**{name: values for name, values in columns.items() if name not in predictions})


def _attributes(folder: RunFolder, split: str, root: Path | None, saved: bool) -> pd.DataFrame:
    """The data's columns, with a row for each prediction."""
    from cfvision.training.config import RunConfig
    from cfvision.training.stored_data import reload_data

    manifest = reload_data(folder, RunConfig.stored(folder.settings()), root)
    if not saved:
        return manifest.attributes.iloc[manifest.rows(split)]
    ids = folder.read_predictions(split)["id"]
    rows = manifest.find(ids)
    if (rows < 0).any():
        raise UserError(f"{folder.predictions(split)} has ids that the run's data lacks: {some(ids[rows < 0], 3)}.")
    return manifest.attributes.iloc[rows]
