"""A user's own table."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from cfvision.data.dataset import Samples
from cfvision.data.datasets.tabular.encoding import identifies
from cfvision.data.datasets.tabular.table import Loaded, TabularDataSet
from cfvision.data.manifest import Manifest
from cfvision.data.reading.listing import absent_shards, label_files, stack
from cfvision.data.reading.locating import first_bytes
from cfvision.errors import UserError, fold
from cfvision.utils.vocabulary import split_names

BEYOND_CHANCE = 5
MOST_REPEATED = 0.8  # Columns that determine each other repeat as much, with no row copied.
MANY_REPEATED = 0.05
OR_CHANCE = "or --data.repeats chance if they are different cases."
BANK_MARKETING = {"duration", "pdays", "poutcome", "campaign"}
GERMAN_CREDIT = (
    "status,duration,history,purpose,amount,savings,employment,installment_rate,personal_status,debtors,residence,"
    "property,age,other_plans,housing,credits,job,dependants,telephone,foreign,credit"
)


@dataclass(kw_only=True)
class Csv(TabularDataSet):
    """Any CSV. Every column is an input, but for the target, the group, keys and those that give the target away.

    Attributes:
        repeats: Whether rows with equal inputs are `copies` of one case, or different cases that agree by `chance`.
    """

    repeats: Literal["copies", "chance"] | None = None

    looks_for_people = True

    def load(self, root: Path | None) -> Loaded:
        labels = self.anchors([self.target, *self.group_columns])
        files = label_files(root, f"the columns {', '.join(labels)}")
        if not files or root is None:
            raise UserError(f"--root must be a table with the columns {', '.join(labels)}, and {root} holds none.")
        (table, origin), split = stack({path: self.read_file(path, labels) for path in files}, files, root)
        return Loaded(table, origin, split=split, unread=absent_shards(files) if root.is_dir() else ())

    def find_copies(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Rows with equal inputs are copies, unless the columns have so few values that chance explains them."""
        if self.repeats == "chance":
            return manifest
        candidates = self.candidate_inputs(samples.table.drop(columns=["id", "split"]), manifest.schema, samples)
        columns = [values for values, named in candidates if named or not identifies(values, len(manifest))]
        inputs = pd.DataFrame({values.name: values.to_numpy() for values in columns})
        inputs = _without_serial_numbers(inputs)
        if odd := _odd_column(inputs):
            if not self.repeats:
                raise UserError(
                    f"Many rows of {samples.where} repeat another's inputs, but for the column {odd}. Pass "
                    f"--data.repeats copies to keep such rows in one split, {OR_CHANCE}"
                )
            inputs = inputs.drop(columns=odd)
        repeated = int(inputs.duplicated().sum())
        if not repeated or not (self.repeats or _repeats_beyond_chance(inputs)):
            return manifest
        if not self.repeats and repeated > MOST_REPEATED * len(inputs):
            raise UserError(
                f"{repeated:,} of the {len(inputs):,} rows of {samples.where} repeat another's inputs. Pass "
                f"--data.repeats copies to keep equal rows in one split, {OR_CHANCE}"
            )
        keys = pd.util.hash_pandas_object(inputs, index=False).map("row{:016x}".format).to_numpy(object)
        note = f"{repeated:,} rows repeat another's inputs, and are kept in one split with it (data.repeats)"
        return replace(manifest, contents=keys).with_notes(note)

    def header(self, path: Path) -> list[str]:
        """German Credit's `german.data` is known by its codes."""
        german = re.match(rb"\W*A1[1-4]\W+\d+\W+A3[0-4]\W+A4", first_bytes(path))
        return split_names(self.columns or (GERMAN_CREDIT if german else None))

    def usual(self, columns: Sequence[str]) -> Sequence[str]:
        """All columns, by name. Bank Marketing's `duration` is left out: it is known only once a call's outcome is."""
        bank = BANK_MARKETING.issubset(name.lower() for name in columns)
        return sorted((name for name in columns if not (bank and name.lower() == "duration")), key=fold)


def _without_serial_numbers(inputs: pd.DataFrame) -> pd.DataFrame:
    """Leave out whole numbers that differ in every row, as a copy's does, if a measurement still tells cases apart."""
    numbers = inputs.select_dtypes(float)
    rest = inputs.drop(columns=[name for name, column in numbers.items() if column.is_unique and not any(column % 1)])
    return rest if _has_measurement(rest) else inputs


def _odd_column(inputs: pd.DataFrame) -> str | None:
    """The column, such as a time stamp, without which many more rows repeat, and beyond chance."""
    hashes = {name: pd.util.hash_array(inputs[name].to_numpy()) * (2 * at + 1) for at, name in enumerate(inputs)}
    if len(hashes) < 2:
        return None
    whole = sum(hashes.values())
    distinct = {name: len(pd.unique(whole - part)) for name, part in hashes.items()}
    odd = min(distinct, key=distinct.__getitem__)
    rest, many = inputs.drop(columns=odd), len(pd.unique(whole)) - distinct[odd] > MANY_REPEATED * len(inputs)
    # A column that restates another makes equal rows likelier, by up to the number of rows.
    return odd if many and _has_measurement(rest) and _repeats_beyond_chance(rest, len(rest)) else None


def _has_measurement(inputs: pd.DataFrame) -> bool:
    return bool((inputs.select_dtypes(float).nunique() > max(20, len(inputs) / 10)).any())


def _repeats_beyond_chance(inputs: pd.DataFrame, factor: int = BEYOND_CHANCE) -> bool:
    """Whether so many times more pairs of rows are equal than would be if the columns were independent."""

    def equal_share(counts: pd.Series) -> float:
        return float((counts * (counts - 1.0)).sum()) / max(1, len(inputs) * (len(inputs) - 1))

    expected = math.prod(equal_share(column.value_counts(dropna=False)) for _, column in inputs.items())
    return equal_share(inputs.value_counts(dropna=False)) > factor * expected
