"""Predictions from a file, a data frame or arrays, as one checked data frame."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from cfvision.data.reading.people import person_columns
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.numbers import DECIMALS, Origin, read_numbers
from cfvision.utils.tables import MissingColumn, Sheet, read_sheet
from cfvision.utils.vocabulary import split_names

EDITS = ("cf", "g", "noop", "unseen", "group_only")
PAIR_COLUMNS = tuple(f"{edit}_{role}" for edit in EDITS for role in ("prediction", "reference"))
REQUIRED = ("target", "group", "prediction")
# Each column of predictions, and the prefix of the columns that say who made them.
VIEWS = {name: f"{name}_".removesuffix("prediction_") for name in ("prediction", *PAIR_COLUMNS)}
DEFERRAL_LABELS = (
    *(f"{prefix}model_prediction" for prefix in VIEWS.values()),
    "decision",
    *(f"{edit}_decision" for edit in EDITS),
)
FOR_THE_PAGE = ("cf_score", "cf_reference_score", "threshold", "cf_threshold", "cf_reference_threshold")
OF_THE_MODEL = (
    "score",
    *PAIR_COLUMNS,
    *FOR_THE_PAGE,
    *(f"{prefix}deferred" for prefix in VIEWS.values()),
    *DEFERRAL_LABELS,
)
OPTIONAL = ("id", "identity", "cf_group", *OF_THE_MODEL)
ROLES = (*REQUIRED, *OPTIONAL, "weight")  # A column named `weight` may be a body weight, so it has to be asked for.
CROSSED = "group "
"""Starts the name of each of several group columns, in a frame and in the predictions that an audit saves."""
MOST_GROUP_COLUMNS = 8
LEAST_ROWS_PER_CLASS = 15  # With fewer, a group may equal the target by chance.
Arrays = dict[str, np.ndarray]
PredictionSource: TypeAlias = pd.DataFrame | str | PathLike[str] | None
EXTRA_NUMBERS = re.compile(
    rf"({'|'.join(EDITS)})_(.*_)?(score|probability|threshold)|(({'|'.join(EDITS)})_(reference_)?)?(model_)?probability_.+"
)
"""The columns that a run writes for its users, and that no audit needs."""


@dataclass(frozen=True)
class PredictionTable:
    """Predictions with their columns named by role, and how those were chosen.

    Attributes:
        frame: The columns, as given. Its index holds the lines of a file, or else the rows' numbers.
        origin: Where they came from, and their decimal mark.
        command_line: Whether messages name the command's options, and not Python's keywords.
        target: The source's name for the target.
        groups: For each group column, the source's name and that in the frame.
        regrouped: Whether they replace the source's `group`.
        weight: The source's name for the weights.
        score_of: The class whose column `probability_<class>` repeats `score`.
        unused: The source's other columns.
    """

    frame: pd.DataFrame
    origin: Origin
    command_line: bool
    target: str
    groups: dict[str, str]
    regrouped: bool
    weight: str | None
    score_of: str | None
    unused: list[str]

    def __contains__(self, name: str) -> bool:
        return name in self.frame

    def __len__(self) -> int:
        return len(self.frame)

    def option(self, name: str, value: object = None) -> str:
        """A setting as its user writes it: `--score-of yes` on the command line, and `score_of='yes'` in Python."""
        if not self.command_line:
            return f"{name}=" + ("" if value is None else repr(value))
        return f"--{name.replace('_', '-')}" + ("" if value is None or value is True else f" {quote(str(value))}")

    def refuse(self, bad: np.ndarray, problem: str, remedy: str) -> None:
        """Raise an error that names the first bad row and counts them, if there is one."""
        if bad.any():
            count = f" ({bad.sum():,} rows in all)" if bad.sum() > 1 else ""
            where = f"{self.origin}, {self.frame.index.name} {self.frame.index[bad.argmax()]}"
            raise UserError(f"{where}: {problem}{count}. {remedy}")

    def numbers(self, name: str) -> np.ndarray:
        """A column as floats, with NaN for an empty cell or an absent column."""
        if name not in self:
            return np.full(len(self), np.nan)
        column = self.frame[name]
        if not pd.api.types.is_numeric_dtype(column):
            if pd.api.types.infer_dtype(column, skipna=False) != "string" or column.index.name != "line":
                column = column.where(column.notna(), "").astype(str).str.strip()
            column = read_numbers(column, self.origin)
        values = column.to_numpy(dtype=float)
        self.refuse(np.isinf(values), f"{name} is infinite", "Expected a finite number.")
        return np.asarray(values)


def read_predictions(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a predictions file, indexed by line number. `score` holds floats, and every other column text."""
    frame, origin = _read(path, {})
    if "score" in frame:
        frame["score"] = read_numbers(frame["score"], origin)
    return frame


def read_columns(
    source: PredictionSource, given: Mapping[str, Any], decimal: str | None = None, command_line: bool = False
) -> PredictionTable:
    """Join a frame and arrays under the standard column names, leaving the caller's objects unchanged.

    A column that is named for one role does not also keep the role of its own name.

    Args:
        source: A data frame or a file, if any.
        given: For some of the `ROLES`, an array or the name of a column. `group` may be several names, or a data frame.
        decimal: `point` or `comma`, for numbers that do not show it.
        command_line: Whether messages name the command's options, and not Python's keywords.
    """
    given = {choose(role, ROLES, "column"): values for role, values in given.items() if values is not None}
    rows, origin = _read(source, given, command_line)
    found = _frame_columns(rows)
    if "group" not in {*found, *given} and (crossed := [name for name in found if name.startswith(CROSSED)]):
        given["group"] = pd.DataFrame({name.removeprefix(CROSSED): found.pop(name) for name in crossed})
    _add_group_parts(found, _possible_names(given.get("group")))
    groups, group_names = _group_columns(found, given, len(rows))
    columns, names = _given_columns(found, {role: given[role] for role in given if not (groups and role == "group")})
    regrouped = "group" in given and "group" in found and group_names != ["group"] and "cf_group" not in given
    passed_over = {*given, *group_names, *names.values()} | ({"cf_group"} if regrouped else set())
    if "prediction" in found and names.get("prediction", "prediction") != "prediction":
        passed_over |= set(OF_THE_MODEL)  # They belong to the column `prediction`, which is another model's.
    kept = {name: values for name, values in found.items() if name in REQUIRED + OPTIONAL and name not in passed_over}
    arrays = [role for role in given if not isinstance(given[role], str)]
    used = {"group", *kept, *group_names, *names.values(), *arrays}
    unused = [name for name in found if name not in used and not EXTRA_NUMBERS.fullmatch(name)]
    places = {name: "group" if len(groups) == 1 else CROSSED + name for name in groups}
    columns = kept | columns | {places[name]: values for name, values in groups.items()}
    for role in REQUIRED:
        if role not in columns and not (role == "group" and groups):
            present = some([*columns, *unused], 20) or "none"
            raise UserError(
                f"An audit needs {some(REQUIRED)}; {role} is missing. Found: {present}. Name it with {role}=."
            )
    mark = origin.decimal if decimal is None else DECIMALS[choose(decimal, DECIMALS, "decimal mark")]
    weight = names.get("weight") or str(getattr(given.get("weight"), "name", None) or "weight")
    table = PredictionTable(
        frame=_joined(columns, rows.index),
        origin=replace(origin, decimal=mark, option="--decimal" if command_line else "decimal="),
        command_line=command_line,
        target=names.get("target", "target"),
        groups=places or {"group": "group"},
        regrouped=regrouped,
        weight=weight if "weight" in given else None,
        score_of=_scored_class(found) if "score" in kept else None,
        unused=unused,
    )
    _check_ids(table)
    if "identity" not in {*given, *kept}:
        _check_people(table, rows.filter(unused))
    if "group" in given:
        _check_groups(table)
    return table


def _read(source: PredictionSource, given: Mapping[str, Any], command_line: bool = False) -> Sheet:
    """The source's rows. A file's header is the row with the standard columns, or those named in their place."""
    if source is None or isinstance(source, pd.DataFrame):
        return Sheet(pd.DataFrame() if source is None else source, Origin("Predictions"))
    if not isinstance(source, str | PathLike):
        raise UserError(
            f"Found a {type(source).__name__} where a data frame or a path was expected. "
            "Pass arrays by name: audit(target=..., group=..., prediction=...)."
        )
    path = Path(source)
    named = [name for values in given.values() for name in _possible_names(values)]
    absent = [role for role in REQUIRED if role not in given]
    sure = [name for role in ("target", "prediction") if isinstance(name := given.get(role), str)]
    advice = "Name your own columns with " + some(f"--{role}" if command_line else f"{role}=" for role in absent) + "."
    try:
        sheet = read_sheet(path, [*(role for role in absent if role != "group"), *sure], ["group", *OPTIONAL, *named])
    except MissingColumn as error:
        raise UserError(f"{error} {advice}" if error.name in absent else str(error)) from None
    if "group" in absent and not any(name == "group" or name.startswith(CROSSED) for name in sheet.rows):
        raise UserError(f"{path} lacks 'group'. It has: {some(sheet.rows, 40)}. {advice}")
    if sheet.rows.empty:
        raise UserError(f"{path} has a header but no predictions.")
    return sheet


def _add_group_parts(columns: Arrays, wanted: Sequence[str]) -> None:
    """Add any wanted column that cfvision saved as `group sex`, or within groups such as `sex=f & age=1`."""
    for name in wanted:
        if fold(name) in map(fold, columns):
            continue
        if CROSSED + name in columns:
            columns[name] = columns.pop(CROSSED + name)
        elif "group" in columns:
            pattern = rf"(?i)(?:^| & ){re.escape(name)}=(.*?)(?: & [^&]*=|$)"
            part = pd.Series(columns["group"]).astype(str).str.extract(pattern)[0]
            if part.notna().any():
                columns[name] = part.fillna("").to_numpy(object)


def _possible_names(values: Any) -> list[str]:
    if isinstance(values, str):
        return [values, *split_names(values)]
    short = isinstance(values, list | tuple) and len(values) <= MOST_GROUP_COLUMNS
    return list(values) if short and all(isinstance(name, str) for name in values) else []


def _group_names(values: Any, found: Arrays, rows: int) -> list[str]:
    """The columns that `group=` names, if it is not an array of labels."""
    folded, names = set(map(fold, found)), _possible_names(values)
    if isinstance(values, str):
        return [values] if fold(values) in folded or len(names) == 1 else names[1:]
    if found and (len(names) != rows or (len(set(names)) == rows and folded >= set(map(fold, names)))):
        return names
    return []


def _group_columns(found: Arrays, given: Mapping[str, Any], rows: int) -> tuple[Arrays, list[str]]:
    """The group columns, unless `group` is one array or is not given, and which of the source's they are."""
    names = [_column_name(name, found, "group") for name in _group_names(given.get("group"), found, rows)]
    groups = {name: found[name] for name in names}
    if isinstance(given.get("group"), pd.DataFrame):
        groups = {str(name): column.to_numpy() for name, column in given["group"].items()}
    for role in "target", "prediction":
        name = given.get(role, role)
        if isinstance(name, str) and fold(name) in map(fold, groups):
            raise UserError(f"The group cannot include the {role}, {name}. Group by other columns.")
    if len(groups) > MOST_GROUP_COLUMNS:
        raise UserError(f"Found {len(groups)} group columns; the limit is {MOST_GROUP_COLUMNS}.")
    return groups, names


def _given_columns(found: Arrays, given: Mapping[str, Any]) -> tuple[Arrays, dict[str, str]]:
    """Each given role's values and, where it names one of the source's columns, that name."""
    columns, names = {}, {}
    for role, values in given.items():
        says_none = values is False or (isinstance(values, str) and values == "none" and values not in found)
        if role == "identity" and says_none:
            continue
        if isinstance(values, str):
            names[role] = _column_name(values, found, role)
        columns[role] = found[names[role]] if role in names else _vector(values, role)
    return columns, names


def _column_name(name: str, found: Arrays, role: str) -> str:
    if not found:
        raise UserError(f"{role}={name!r} names a column, but there is no data frame or file. Pass an array.")
    return choose(name, found, f"{role} column")


def _scored_class(found: Arrays) -> str | None:
    for name, values in found.items():
        if name.startswith("probability_") and pd.Series(values).equals(pd.Series(found["score"])):
            return name.removeprefix("probability_")
    return None


def _joined(columns: Arrays, index: pd.Index) -> pd.DataFrame:
    if len({len(values) for values in columns.values()}) > 1:
        sizes = some((f"{name} has {len(values):,}" for name, values in columns.items()), 12)
        raise UserError(f"Every column needs one value per sample, but {sizes}. Use None for a row without a pair.")
    if not len(columns["target"]):
        raise UserError("There are no predictions to audit.")
    if index.name != "line":
        index = pd.RangeIndex(len(columns["target"]), name="row")
    return pd.DataFrame({name: pd.Series(values, index, values.dtype) for name, values in columns.items()}, copy=False)


def _frame_columns(frame: pd.DataFrame) -> Arrays:
    columns = {}
    for position, written in enumerate(map(str, frame.columns)):
        name = fold(written) if fold(written) in REQUIRED + OPTIONAL else written
        if name in columns and name in ROLES:
            raise UserError(f"More than one column is named {name}. Rename or remove one.")
        columns[name] = frame.iloc[:, position].to_numpy()
    return columns


def _vector(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"Cannot read {name} as an array: {error}") from None
    if array.dtype.kind == "U":  # NumPy would spell a NaN among words as "nan".
        array = np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise UserError(f"{name} has shape {array.shape}; expected one value per sample, shape (n,).")
    return array.astype(float) if array.dtype == np.float16 else array


def _check_ids(table: PredictionTable) -> None:
    if "id" in table:
        ids = table.frame["id"]
        repeated = (ids.duplicated() & ids.notna() & (ids != "")).to_numpy()
        problem = f"the id {str(ids.iloc[repeated.argmax()])!r} is repeated"
        table.refuse(repeated, problem, "Each sample must count once: remove the repeats, or make the ids unique.")


def _check_people(table: PredictionTable, unused: pd.DataFrame) -> None:
    """Intervals are too narrow if the rows of one person pass for independent."""
    if names := person_columns(unused.loc[:, ~unused.columns.duplicated()].reset_index(drop=True)):
        raise UserError(
            f"The column {names[0]} may name people with several rows. Pass {table.option('identity', names[0])} "
            f"for intervals that allow for this, or {table.option('identity', 'none')}."
        )


def _check_groups(table: PredictionTable) -> None:
    """Refuse a group column that is the target in other words, since no cell could then be compared with another."""
    target, classes = pd.factorize(table.frame["target"].to_numpy())
    if 1 < len(classes) <= len(table) / LEAST_ROWS_PER_CLASS:
        for name, column in table.groups.items():
            if np.array_equal(pd.factorize(table.frame[column].to_numpy())[0], target):
                raise UserError(f"The group cannot include the target, and {name} equals it. Group by other columns.")
