"""Predictions from a file, a data frame or arrays, as one checked data frame."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from shlex import quote
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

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
USUAL = ("id", "score", "cf_group", *PAIR_COLUMNS)
OF_THE_MODEL = ("score", *PAIR_COLUMNS, *(f"{prefix}deferred" for prefix in VIEWS.values()), *DEFERRAL_LABELS)
OPTIONAL = ("id", "identity", "cf_group", *OF_THE_MODEL)
ROLES = (*REQUIRED, *OPTIONAL, "weight")  # A column named `weight` may be a body weight, so it has to be asked for.
CROSSED = "group "
"""Starts the name of each of several group columns, in a frame and in the predictions that an audit saves."""
MOST_GROUP_COLUMNS = 8
LEAST_ROWS_PER_CLASS = 15  # With fewer, a group may equal the target by chance.
PredictionSource: TypeAlias = pd.DataFrame | str | PathLike[str] | None
TWINS_SCORE = re.compile(rf"({'|'.join(EDITS)})_(.*_)?(score|probability|threshold)|threshold")
CLASS_PROBABILITY = re.compile(rf"(({'|'.join(EDITS)})_(reference_)?)?(model_)?probability_.+")
# For a role, what the names of its columns look like, and what such a column would hold.
LIKELY = {
    "weight": (r"(.*_)?w|.*(weights?|wgt\d*)|(.*_)?(wt|ipw|pwgtp)(_.*)?|weights?_.*", "the rows' sampling weights"),
    "identity": (
        r"(.*_)?(person|patient|subject|participant|user|speaker|lesion|individual|identity|cluster|celeb)"
        r"(_?(id|name|no|number))?|name|pid",
        "each row's person",
    ),
    "score": (r"(.*_)?(prob|proba|probability|confidence)(_.*)?|y_score", "the model's probability"),
}


def read_predictions(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a predictions file, indexed by line number. `score` holds floats, and every other column text."""
    frame, origin = _read(Path(path), {})
    if "score" in frame:
        frame["score"] = read_numbers(frame["score"], origin)
    return frame


def as_frame(
    source: PredictionSource, given: Mapping[str, Any], decimal: str | None = None, command_line: bool = False
) -> pd.DataFrame:
    """Join a frame and arrays under the standard column names, leaving the caller's objects unchanged.

    Args:
        source: A data frame or a file, if any.
        given: For some of the `ROLES`, an array or the name of a column. `group` may be several names, or a data frame.
        decimal: `point` or `comma`, for numbers that do not show it.
        command_line: Whether messages name the command's options, and not Python's keywords.

    Returns:
        A frame whose `attrs` give `groups`, each group column's own name and its name in the frame; `regrouped`,
        whether they replace the source's `group`; `weight`, its own name; `score_of`, the class whose column
        `probability_<class>` repeats `score`; and `unused`, the source's other columns.
    """
    given = {choose(role, ROLES, "column"): values for role, values in given.items() if values is not None}
    origin = Origin("Predictions")
    if isinstance(source, str | PathLike):
        source, origin = _read(Path(source), given, command_line)
    if source is not None and not isinstance(source, pd.DataFrame):
        raise UserError(
            f"Found a {type(source).__name__} where a data frame or a path was expected. "
            "Pass arrays by name: audit(target=..., group=..., prediction=...)."
        )
    table: pd.DataFrame = pd.DataFrame() if source is None else source
    found = _frame_columns(table)
    if "group" not in {*found, *given} and (crossed := [name for name in found if name.startswith(CROSSED)]):
        given["group"] = pd.DataFrame({name.removeprefix(CROSSED): found.pop(name) for name in crossed})
    columns, attrs = _assign_roles(_with_group_parts(found, _possible_names(given.get("group"))), given, len(table))
    for role in REQUIRED:
        if role not in columns and not (role == "group" and attrs["groups"]):
            names = some([*columns, *attrs["unused"]], 20) or "none"
            raise UserError(
                f"An audit needs {some(REQUIRED)}; {role} is missing. Found: {names}. Name it with {role}=."
            )
    if len({len(values) for values in columns.values()}) > 1:
        sizes = some((f"{name} has {len(values):,}" for name, values in columns.items()), 12)
        raise UserError(f"Every column needs one value per sample, but {sizes}. Use None for a row without a pair.")
    if not len(columns["target"]):
        raise UserError("There are no predictions to audit.")
    index = table.index if table.index.name == "line" else pd.RangeIndex(len(columns["target"]), name="row")
    frame = pd.DataFrame({name: pd.Series(values, index, values.dtype) for name, values in columns.items()}, copy=False)
    mark = origin.decimal if decimal is None else DECIMALS[choose(decimal, DECIMALS, "decimal mark")]
    origin = replace(origin, decimal=mark, option="--decimal" if command_line else "decimal=")
    frame.attrs = attrs | {"source": origin, "command_line": command_line}
    _check_ids(frame)
    if given.get("group") is not None:
        _check_groups(frame)
    return frame


def option(frame: pd.DataFrame, name: str, value: object = None) -> str:
    """A setting as its user writes it: `--score-of yes` on the command line, and `score_of='yes'` in Python."""
    if not frame.attrs["command_line"]:
        return f"{name}=" + ("" if value is None else repr(value))
    return f"--{name.replace('_', '-')}" + ("" if value is None or value is True else f" {quote(str(value))}")


def refuse(frame: pd.DataFrame, bad: np.ndarray, problem: str, remedy: str) -> None:
    """Raise an error that names the first bad row and counts them, if there is one."""
    if bad.any():
        count = f" ({bad.sum():,} rows in all)" if bad.sum() > 1 else ""
        where = f"{frame.attrs['source']}, {frame.index.name} {frame.index[bad.argmax()]}"
        raise UserError(f"{where}: {problem}{count}. {remedy}")


def numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    """A column as floats, with NaN for an empty cell or an absent column."""
    if name not in frame:
        return np.full(len(frame), np.nan)
    column = frame[name]
    if not pd.api.types.is_numeric_dtype(column):
        if pd.api.types.infer_dtype(column, skipna=False) != "string" or frame.index.name != "line":
            column = column.where(column.notna(), "").astype(str).str.strip()
        column = read_numbers(column, frame.attrs["source"])
    values = column.to_numpy(dtype=float)
    refuse(frame, np.isinf(values), f"{name} is infinite", "Expected a finite number.")
    return np.asarray(values)


def _read(path: Path, given: Mapping[str, Any], command_line: bool = False) -> Sheet:
    """A file whose header is the row with the standard columns, or those that are named in their place."""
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


def _with_group_parts(columns: dict[str, np.ndarray], wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """The columns with any wanted one that cfvision saved as `group sex`, or within groups such as `sex=f & age=1`."""
    for name in wanted:
        if fold(name) in map(fold, columns):
            continue
        if CROSSED + name in columns:
            columns[name] = columns.pop(CROSSED + name)
        elif "group" in columns:
            part = (
                pd.Series(columns["group"])
                .astype(str)
                .str.extract(rf"(?i)(?:^| & ){re.escape(name)}=(.*?)(?: & [^&]*=|$)")[0]
            )
            if part.notna().any():
                columns[name] = part.fillna("").to_numpy(object)
    return columns


def _possible_names(values: Any) -> list[str]:
    if isinstance(values, str):
        return [values, *split_names(values)]
    short = isinstance(values, list | tuple) and len(values) <= MOST_GROUP_COLUMNS
    return list(values) if short and all(isinstance(name, str) for name in values) else []


def _group_names(values: Any, own: Sequence[str], rows: int) -> list[str]:
    """The columns that `group=` names, if it is not an array of labels."""
    folded, names = set(map(fold, own)), _possible_names(values)
    if isinstance(values, str):
        return [values] if fold(values) in folded or len(names) == 1 else names[1:]
    if own and (len(names) != rows or (len(set(names)) == rows and folded >= set(map(fold, names)))):
        return names
    return []


def _assign_roles(
    own: dict[str, np.ndarray], given: dict[str, Any], rows: int
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The columns by role, and how they were chosen. A column that is named for one role does not also keep its own."""
    chosen, taken, groups = {}, {}, {}

    def take(name: str, role: str) -> str:
        if not own:
            raise UserError(f"{role}={name!r} names a column, but there is no data frame or file. Pass an array.")
        name = choose(name, own, f"{role} column")
        taken[name] = role
        return name

    absent = {"identity"} if given.get("identity") is False or _is_none(given.get("identity"), own) else set()
    for role, values in given.items():
        if role == "group" and isinstance(values, pd.DataFrame):
            groups = {str(name): column.to_numpy() for name, column in values.items()}
        elif role == "group" and (names := _group_names(values, list(own), rows)):
            groups = {name: own[name] for name in (take(name, role) for name in names)}
        elif role not in absent:
            chosen[role] = own[take(values, role)] if isinstance(values, str) else _vector(values, role)
    for role in "target", "prediction":
        name = given.get(role, role)
        if isinstance(name, str) and fold(name) in map(fold, groups):
            raise UserError(f"The group cannot include the {role}, {name}. Group by other columns.")
    if len(groups) > MOST_GROUP_COLUMNS:
        raise UserError(f"Found {len(groups)} group columns; the limit is {MOST_GROUP_COLUMNS}.")
    if "prediction" in own and isinstance(given.get("prediction"), str) and taken.get("prediction") != "prediction":
        absent |= set(OF_THE_MODEL)  # They belong to the column `prediction`, which is another model's.
    replaced = "group" in given and "group" in own and [*groups, taken.get("group")] != ["group", "group"]
    regrouped = replaced and "cf_group" not in given
    if regrouped:
        absent.add("cf_group")
    kept = [name for name in own if name in REQUIRED + OPTIONAL and name not in {*given, *taken, *absent}]
    columns = {name: own[name] for name in kept} | chosen
    places = {name: "group" if len(groups) == 1 else CROSSED + name for name in groups}
    columns |= {places[name]: values for name, values in groups.items()}
    weight = None
    if "weight" in given:
        named = (name for name, role in taken.items() if role == "weight")
        weight = next(named, str(getattr(given["weight"], "name", None) or "weight"))
    by_class = [name for name in own if name.startswith("probability_") and "score" in kept]
    scored = [
        name.removeprefix("probability_") for name in by_class if pd.Series(own[name]).equals(pd.Series(own["score"]))
    ]
    arrays = {role for role, values in given.items() if not isinstance(values, str)} - absent
    return columns, {
        "groups": places or ({"group": "group"} if "group" in columns else {}),
        "regrouped": regrouped,
        "weight": weight,
        "score_of": scored[0] if scored else None,
        "unused": [name for name in own if name not in {*kept, *taken, *arrays}],
    }


def _is_none(name: Any, own: Mapping[str, Any]) -> bool:
    return isinstance(name, str) and name == "none" and name not in own


def _frame_columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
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


def _check_ids(frame: pd.DataFrame) -> None:
    if "id" in frame:
        ids = frame["id"]
        repeated = (ids.duplicated() & ids.notna() & (ids != "")).to_numpy()
        problem = f"the id {str(ids.iloc[repeated.argmax()])!r} is repeated"
        refuse(frame, repeated, problem, "Each sample must count once: remove the repeats, or make the ids unique.")


def _check_groups(frame: pd.DataFrame) -> None:
    """Refuse a group column that is the target in other words, since no cell could then be compared with another."""
    target, classes = pd.factorize(frame["target"].to_numpy())
    if 1 < len(classes) <= len(frame) / LEAST_ROWS_PER_CLASS:
        for name, column in frame.attrs["groups"].items():
            if np.array_equal(pd.factorize(frame[column].to_numpy())[0], target):
                raise UserError(f"The group cannot include the target, and {name} equals it. Group by other columns.")


def unused_columns(frame: pd.DataFrame) -> list[str]:
    """The names of the source's columns that have no role, but for the numbers that a run adds."""
    own = [name for name in frame.attrs["unused"] if not TWINS_SCORE.fullmatch(name)]
    return [name for name in own if not CLASS_PROBABILITY.fullmatch(name)]


def unused_notes(frame: pd.DataFrame, classes: int) -> list[str]:
    """A remark on each unused column that looks as if it had a role. So many `classes` were declared."""
    absent = [name for name in (*USUAL, "decision" if "deferred" in frame else "deferred") if name not in frame]
    unused, notes = unused_columns(frame), []
    if "prediction" in unused and (others := [name for name in unused if name in OF_THE_MODEL]):
        notes.append(f"Not used, since they go with the column prediction: {some(others)}.")
    for name in unused:
        if name in ROLES and name != "weight":
            continue
        role = next((role for role, (pattern, _) in LIKELY.items() if re.fullmatch(pattern, fold(name))), None)
        if role == "score" and max(classes, frame["target"].nunique()) > 2:  # A score needs two classes.
            continue
        if role and role not in frame:
            notes.append(
                f"The column {name!r} is not used. If it gives {LIKELY[role][1]}, pass {option(frame, role, name)}."
            )
        elif close := get_close_matches(fold(name), absent, n=1, cutoff=0.7):
            notes.append(f"The column {name!r} is not used. If it is {close[0]}, rename it.")
    return notes
