"""What every table shares: its settings, its splits, and the choice of its inputs."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from cfvision.config.presets import Settings
from cfvision.config.settings import OpenShare
from cfvision.data.dataset import Names, Samples
from cfvision.data.datasets.listed import ListedDataSet
from cfvision.data.datasets.tabular.encoding import (
    AS_CATEGORIES,
    Scaling,
    encode,
    fit_categories,
    fit_numbers,
    identifies,
    reveals,
)
from cfvision.data.inputs.sources import Features
from cfvision.data.manifest import Manifest, Schema
from cfvision.data.reading.columns import categories, holds_numbers, is_missing, numbers
from cfvision.data.reading.people import find_people, person_keys
from cfvision.data.reading.splits import Draw
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.numbers import DECIMALS, Origin, is_number
from cfvision.utils.tables import Sheet, read_sheet
from cfvision.utils.vocabulary import MISSING, Vocabulary, split_names

MAX_WHOLE_CLASSES = 20


@dataclass(frozen=True)
class Loaded:
    """A table as text, indexed by line, with its file, notes, and the splits that files' names give."""

    table: pd.DataFrame
    origin: Origin
    notes: tuple[str, ...] = ()
    split: pd.Series | None = None
    unread: Sequence[str] = ()


@dataclass(kw_only=True)
class TabularDataSet(ListedDataSet):
    """Rows of numbers and categories.

    Attributes:
        inputs: The model's columns, in place of the usual ones. Columns named here or in `include` are never screened.
        include: Further columns for the model.
        exclude: Columns to keep from the model.
        categorical: Columns of numbers that are codes.
        group_input: Whether the model sees the group's columns.
        regression: Whether the target is a number. By default it is, if it has fractions or over 20 values.
        scaling: `standard` gives numbers mean 0 and deviation 1 on the training rows, and `minmax` the range [0, 1].
        test_share: The share of the rows for testing, where the data has no test split.
        val_share: The share of the rest for validation, where it has none.
        resplit: Draw the splits anew for each of the run's seeds.
        decimal: The decimal mark, where the numbers do not show it.
        columns: The columns of a file without a header.
    """

    inputs: Names = None
    include: Names = None
    exclude: Names = None
    categorical: Names = None
    group_input: bool = False
    regression: bool | None = None
    scaling: Scaling = "standard"
    test_share: OpenShare = 0.2
    val_share: OpenShare = 0.125
    resplit: bool = False
    decimal: Literal["point", "comma", ".", ","] | None = None
    columns: Names = None

    usual_inputs: ClassVar[tuple[str, ...]] = ()
    """The model's columns; all of them if this is empty."""
    codes: ClassVar[tuple[str, ...]] = ()
    """Columns of numbers that are categories."""
    related: ClassVar[Sequence[tuple[str, ...]]] = ()
    """Sets of columns that give each other away. If one is the target, none is an input."""

    @abstractmethod
    def load(self, root: Path | None) -> Loaded:
        """Read the data set's rows. The columns `id` and `split` are optional."""

    def read_file(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
        """Read one file, of the data set or of new rows."""
        return read_sheet(path, required, ("id", "split", *optional), self.header(path))

    def header(self, path: Path) -> list[str]:
        """The columns of a file, should it have no header."""
        return split_names(self.columns)

    def read(self, root: Path | None, run_seed: int) -> Samples:
        if self.inject:
            raise UserError(f"data.inject corrupts images, and {self.name} is a table.")
        loaded = self.load(root)
        if loaded.table.empty:
            raise UserError(f"{loaded.origin} has no rows.")
        decimal = DECIMALS.get(self.decimal, self.decimal) if self.decimal else loaded.origin.decimal
        where = replace(loaded.origin, decimal=decimal, option="--data.decimal")
        table, labels = self._with_labels(self.without_nulls(loaded.table), where)
        rows = pd.Series(np.arange(1, len(table) + 1), table.index).astype(str)
        keys = table.get("id", rows).astype(str).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        keys = keys.where(keys != "", "row " + rows)
        split, column, source = self.given_splits(table.drop(columns=labels), loaded.split, where)
        reading = {"splits": source}
        persons, doubts = self.person_columns(table, labels)
        if not self.identity and "id" in table and not person_keys(keys, rows).is_unique:
            persons.append("id")  # An id that repeats is a person's, and not the row's.
        people = find_people(table.assign(id=keys)[persons], rows, split, where)
        if persons:
            reading["people"] = f"the column {' with '.join(persons)}"
        if decimal in DECIMALS.values():
            reading["numbers"] = f"the decimal mark is {decimal!r}"
        table = table.drop(columns=[column] if column else []).assign(id=keys if keys.is_unique else rows, split=split)
        if self._is_regression(table[labels[0]], table.columns, where):
            table[labels[0]] = numbers(table[labels[0]], where)
        return Samples(
            table,
            Features(np.empty((len(table), 0), np.float32)),
            notes=loaded.notes,
            where=where,
            people=people,
            person_columns=persons,
            draw=Draw(self.seed + run_seed if self.resplit else self.seed, self.test_share, self.val_share),
            reading=reading,
            decided={"decimal": decimal},
            doubts=doubts,
            unread=loaded.unread,
        )

    def settled(self, schema: Schema) -> "TabularDataSet":
        settings: Settings = {"split": "none", "decimal": schema.decimal, "regression": not schema.classes}
        return replace(self, **settings)

    def labelled(self, samples: Samples) -> Samples:
        if self.skip_missing:
            groups = samples.table[[choose(name, samples.table, "column") for name in self.group_columns]]
            samples = samples.without((groups == "").any(axis=1).to_numpy(), "rows without a group")
        return super().labelled(samples)

    def without_nulls(self, table: pd.DataFrame) -> pd.DataFrame:
        """A file's table without the cells that `missing` lists."""
        table = table.copy(deep=False)
        if self.null_words:
            words = Vocabulary(dict.fromkeys(self.null_words))
            for name in (name for name in table if table[name].dtype.kind != "f"):
                blank = table[name].isin([cell for cell in table[name].unique() if words.find(cell) != MISSING])
                # A number such as -1 marks a missing label, and is an ordinary value of an input.
                if fold(name) not in map(fold, map(self.source, (self.target, *self.group_columns))):
                    blank &= ~table[name].map(is_number)
                table[name] = table[name].mask(blank, "")
        return table

    def encode_target(self, column: pd.Series, order: Sequence[str], notes: list[str]) -> tuple[np.ndarray, list[str]]:
        if column.dtype.kind == "f" and self.positive is not None:
            raise UserError(f"data.positive needs classes, and the target {column.name} is a number.")
        return (column.to_numpy(), []) if column.dtype.kind == "f" else super().encode_target(column, order, notes)

    def fit_inputs(self, manifest: Manifest, samples: Samples) -> Manifest:
        train = manifest.rows("train")
        if len(train) < 2:
            raise UserError(f"The train split of {self.name} has {len(train)} samples, too few for a run.")
        target = manifest.frame["target"].to_numpy()[train]
        codes, dropped = [], defaultdict(list)
        for values, named in self.candidate_inputs(_rows_of(manifest, samples).iloc[train], manifest.schema, samples):
            name = str(values.name)
            if not named and (reason := self._fault(values, target, len(samples.table))):
                dropped[reason].append(name)
            elif isinstance(samples.where, Origin) and name in samples.where.repeated:
                raise UserError(f"{samples.where} has more than one column named {name}. Rename or remove one.")
            elif values.dtype.kind == "f":
                codes.append(fit_numbers(name, values.to_numpy(), self.scaling))
            else:
                codes.append(fit_categories(name, values))
        notes = [f"left out of the inputs as {reason}: {some(names, 20)}" for reason, names in dropped.items()]
        if not codes:
            raise UserError(
                f"No column of {samples.where} is left as an input. Name some in data.inputs. {some(notes)}"
            )
        scale = [] if manifest.schema.classes else [float(target.mean()), float(target.std()) or 1.0]
        return replace(manifest, schema=replace(manifest.schema, inputs=codes, target_scale=scale)).with_notes(*notes)

    def finish(self, manifest: Manifest, samples: Samples, run_seed: int) -> Manifest:
        inputs = encode(_rows_of(manifest, samples), manifest.schema.inputs, samples.where)
        return super().finish(replace(manifest, inputs=inputs), samples, run_seed)

    def candidate_inputs(
        self, table: pd.DataFrame, schema: Schema, samples: Samples
    ) -> Iterator[tuple[pd.Series, bool]]:
        """Each column that may be an input, as floats or as categories, and whether the user named it."""
        candidates, named = self._candidates(list(table), schema.target, schema.group_columns)
        categorical = self._categorical(table.columns)
        for name in candidates:
            if name in samples.person_columns and name not in named:
                continue
            cells = table[name]
            if name in categorical or not holds_numbers(cells) or is_missing(cells).all():
                values = categories(cells)
            else:
                values = pd.Series(numbers(cells, samples.where, AS_CATEGORIES), cells.index, name=name)
            yield values, name in named

    def usual(self, columns: Sequence[str]) -> Sequence[str]:
        """The candidates for inputs, among a file's columns."""
        return [name for name in self.usual_inputs if name in columns] or columns

    def _with_labels(self, table: pd.DataFrame, where: object) -> tuple[pd.DataFrame, list[str]]:
        """The table with its conditions' columns, and the target's and the group's columns, which are text."""
        table, labels = self.with_labels(table, [self.target, *self.group_columns], where)
        groups = {choose(name, table, "column") for name in self.group_columns}
        if same := set(self._family(labels[:1], table)) & groups:
            raise UserError(f"The group {some(same)} gives away the target, {labels[0]}. Choose another --group.")
        for name in labels:
            table[name] = table[name].map(str).astype(object)
        return table, labels

    def _is_regression(self, target: pd.Series, columns: Iterable[str], where: object) -> bool:
        if self.regression is not None:
            return self.regression
        if target.name in self._categorical(columns) or not holds_numbers(target):
            return False
        values = np.unique(numbers(target[~is_missing(target)], where))
        return len(values) > MAX_WHOLE_CLASSES or (len(values) > 2 and bool((values % 1).any()))

    def _family(self, names: Sequence[str], columns: Iterable[str]) -> list[str]:
        """These columns, those that they are computed from, and all others computed from those."""
        roots = {fold(self.source(name)) for name in names}
        return [column for column in columns if column in names or fold(self.source(column)) in roots]

    def _categorical(self, columns: Iterable[str]) -> set[str]:
        return {*self.codes, *(choose(name, columns, "column") for name in split_names(self.categorical))}

    def _candidates(self, columns: list[str], target: str, groups: list[str]) -> tuple[list[str], list[str]]:
        """The columns that may be inputs, and those among them that the user named."""

        def known(names: Names) -> list[str]:
            return [choose(name, columns, "column") for name in split_names(names)]

        named, of_target = known(self.inputs) + known(self.include), self._family([target], columns)
        if given_away := set(named) & set(of_target):
            raise UserError(f"{some(given_away)} gives away the target, {target}, and cannot be an input.")
        relatives = [name for names in self.related if set(names) & set(of_target) for name in names]
        barred = {*of_target, *self._family(relatives, columns)}
        if not self.group_input:
            barred |= set(self._family(groups, columns))
        if self.decision_maker:
            withheld = set(map(fold, self.decision_maker.withheld(self.side_information)))
            theirs = self._family([name for name in columns if fold(name) in withheld], columns)
            if shared := set(named) & set(theirs):
                raise UserError(f"{some(shared)} is for the decision-maker alone, and cannot be an input.")
            barred |= set(theirs)
        usual = [] if self.inputs else [*self.usual(columns), *groups]
        wanted = dict.fromkeys([name for name in usual if name not in barred] + named)
        excluded = known(self.exclude)
        return [name for name in wanted if not {name, self.source(name)} & set(excluded)], named

    def _fault(self, values: pd.Series, target: np.ndarray, rows: int) -> str | None:
        if values.nunique(dropna=False) < 2:
            return "constant in training"
        if not self.usual_inputs and identifies(values, rows):
            return "keys, dates or free text"
        return "giving away the target (data.include keeps one)" if reveals(values, target) else None


def _rows_of(manifest: Manifest, samples: Samples) -> pd.DataFrame:
    """The columns of the manifest's samples, by their line in the file."""
    return samples.table[samples.table["id"].isin(manifest.frame["id"])].drop(columns=["id", "split"])
