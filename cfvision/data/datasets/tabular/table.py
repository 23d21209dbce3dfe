"""What every table shares: its settings, its splits, and the choice of its inputs."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from cfvision.config.ranges import OpenShare
from cfvision.data.dataset import DataSet, Samples
from cfvision.data.datasets.tabular.cells import categories, holds_numbers, is_missing, numbers
from cfvision.data.datasets.tabular.conditions import Condition
from cfvision.data.datasets.tabular.encoding import Code, Features, Scaling, encode, fit_categories, fit_numbers
from cfvision.data.datasets.tabular.leaks import identifies, reveals
from cfvision.data.datasets.tabular.reading import read_rows
from cfvision.data.manifest import Manifest
from cfvision.data.splits import fill_splits, people, read_splits, require_one_split
from cfvision.errors import UserError, choose, fold, some

MAX_WHOLE_CLASSES = 20
Names = list[str] | str | None


@dataclass(frozen=True)
class Loaded:
    """A table as text, indexed by line, with the file to name in messages and notes for the results."""

    table: pd.DataFrame
    where: object
    notes: tuple[str, ...] = ()


@dataclass(kw_only=True)
class TabularDataSet(DataSet):
    """Rows of numbers and categories. The target and each group column may be a condition, such as `age>=25`.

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
        identity: A column, such as a person, whose rows must stay in one split.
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
    identity: str | None = None
    columns: Names = None

    usual_inputs: ClassVar[tuple[str, ...]] = ()
    """The model's columns; all of them if this is empty."""
    codes: ClassVar[tuple[str, ...]] = ()
    """Columns of numbers that are categories."""
    conditions: ClassVar[Mapping[str, str]] = {}
    """Conditions with a name of their own."""
    related: ClassVar[Sequence[tuple[str, ...]]] = ()
    """Sets of columns that give each other away. If one is the target, none is an input."""

    @abstractmethod
    def load(self, root: Path | None) -> Loaded:
        """Read the data set's rows. The columns `id` and `split` are optional."""

    def read_file(self, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> pd.DataFrame:
        """Read one file, of the data set or of new rows."""
        return read_rows(path, required, ("id", "split", *optional), self.header(path))

    def header(self, path: Path) -> list[str]:
        """The columns of a file, should it have no header."""
        return listed(self.columns)

    def condition(self, name: str) -> Condition | None:
        """The condition that a name stands for or spells."""
        return Condition.parse({fold(key): text for key, text in self.conditions.items()}.get(fold(name), name))

    def source(self, name: str) -> str:
        """The column that a condition is computed from; any other name stands for itself."""
        condition = self.condition(name)
        return condition.column if condition else name

    def anchors(self, names: Sequence[str]) -> list[str]:
        """Columns by which to find a file's header. A name like `Income>50K` may be a column or a condition."""
        return list(dict.fromkeys(map(self.source, [name for name in names if not Condition.parse(name)] or names)))

    def derive(self, table: pd.DataFrame, names: Iterable[str], where: object) -> pd.DataFrame:
        """The table with a column under each of these names: one in another spelling, or a condition's."""
        table = table.copy(deep=False)
        for name in names:
            condition = None if fold(name) in map(fold, table) else self.condition(name)
            try:
                cells = table[choose(condition.column if condition else name, table, "column")]
            except UserError as error:
                raise UserError(f"{where} needs the column {self.source(name)}. {error}") from None
            table[name] = condition(cells, where) if condition else cells
        return table

    def read(self, root: Path | None, run_seed: int) -> Samples:
        if self.inject:
            raise UserError(f"data.inject corrupts images, and {self.name} is a table.")
        loaded = self.load(root)
        if loaded.table.empty:
            raise UserError(f"{loaded.where} has no rows.")
        table, labels = self._with_labels(loaded)
        notes, rows = loaded.notes, pd.Series(np.arange(1, len(table) + 1), table.index).astype(str)
        # An id that repeats is a person's, and not the row's.
        keys = table[choose(self.identity, table, "column")] if self.identity else table.get("id", rows)
        keys = keys.astype(str).str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
        keys = people(keys, rows) if self.identity else keys.where(keys != "", "row " + rows)
        table["id"] = keys if keys.is_unique and not self.identity else rows
        if "id" in loaded.table and self.identity and loaded.table["id"].is_unique:
            table["id"] = loaded.table["id"]
        unlabelled = is_missing(table[labels[0]]) | (table[labels] == "").any(axis=1)
        if unlabelled.any():
            if not self.skip_missing or unlabelled.all():
                raise UserError(
                    f"{loaded.where}: {unlabelled.sum():,} rows lack {' or '.join(labels)}, the first on line "
                    f"{unlabelled.idxmax()}. Fill them in, or pass --data.skip_missing true to leave them out."
                )
            table, keys = table[~unlabelled].copy(), keys[~unlabelled]
            notes += (f"left out: {unlabelled.sum():,} rows without a target or group",)
        if regression := self._is_regression(table[labels[0]], loaded.where):
            table[labels[0]] = numbers(table[labels[0]], loaded.where)
        split = read_splits(table.drop(columns=labels), loaded.where)
        if self.identity:
            require_one_split(split, keys, f"values of {self.identity}", loaded.where)
        seed = self.seed + run_seed if self.resplit else self.seed
        strata = table[labels[1:] if regression else labels]
        table["split"] = fill_splits(split, keys, seed, strata, self.test_share, self.val_share)
        return Samples(table, Features(np.empty((len(table), 0), np.float32)), notes=notes, where=str(loaded.where))

    def encode_target(self, column: pd.Series, ids: pd.Series, order: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        return (column.to_numpy(), []) if column.dtype.kind == "f" else super().encode_target(column, ids, order)

    def fit_inputs(self, manifest: Manifest, samples: Samples) -> Manifest:
        table, train = samples.table[samples.table["id"].isin(manifest.frame["id"])], manifest.rows("train")
        if len(train) < 2:
            raise UserError(f"The train split of {self.name} has {len(train)} samples, too few for a run.")
        target = manifest.frame["target"].to_numpy()[train]
        codes, notes = self._fit(table.iloc[train].drop(columns=["id", "split"]), target, manifest, samples.where)
        scale = [] if manifest.schema.classes else [float(target.mean()), float(target.std()) or 1.0]
        return replace(
            manifest,
            inputs=encode(table, codes, samples.where),
            schema=replace(manifest.schema, inputs=codes, target_scale=scale),
            notes=(*manifest.notes, *notes),
        )

    def usual(self, columns: Sequence[str]) -> Sequence[str]:
        """The candidates for inputs, among a file's columns."""
        return [name for name in self.usual_inputs if name in columns] or columns

    def _with_labels(self, loaded: Loaded) -> tuple[pd.DataFrame, list[str]]:
        """The table with its conditions' columns, and the target's and the group's columns, which are text."""
        present, wanted = set(map(fold, loaded.table)), [self.target, *self.group_columns]
        named = [name for name in self.conditions if fold(self.source(name)) in present]
        spelled = [name for name in wanted if fold(name) not in present and Condition.parse(name)]
        table = self.derive(loaded.table, named + spelled, loaded.where)
        for condition in filter(None, map(Condition.parse, spelled)):
            condition.check(table[choose(condition.column, table, "column")])
        labels = list(dict.fromkeys(choose(name, table, "column") for name in wanted))
        if reserved := {"id", "split"} & set(labels):
            raise UserError(f"The column {some(reserved)} cannot be the target or a group. Rename it.")
        if same := set(self._family(labels[:1], table)) & {choose(name, table, "column") for name in wanted[1:]}:
            raise UserError(f"The group {some(same)} gives away the target, {labels[0]}. Choose another --group.")
        for name in labels:
            table[name] = table[name].map(str).astype(object)
        return table, labels

    def _is_regression(self, target: pd.Series, where: object) -> bool:
        if self.regression is not None:
            return self.regression
        if str(target.name) in self._categorical() or not holds_numbers(target):
            return False
        values = np.unique(numbers(target, where))
        return len(values) > MAX_WHOLE_CLASSES or (len(values) > 2 and bool((values % 1).any()))

    def _family(self, names: Sequence[str], columns: Iterable[str]) -> list[str]:
        """These columns, those that they are computed from, and all others computed from those."""
        roots = {fold(self.source(name)) for name in names}
        return [column for column in columns if column in names or fold(self.source(column)) in roots]

    def _categorical(self) -> list[str]:
        return [*self.codes, *listed(self.categorical)]

    def _candidates(self, columns: list[str], target: str, groups: list[str]) -> tuple[list[str], list[str]]:
        """The columns that may be inputs, and those among them that the user named."""

        def known(names: Names) -> list[str]:
            return [choose(name, columns, "column") for name in listed(names)]

        named, own = known(self.inputs) + known(self.include), self._family([target], columns)
        if given_away := set(named) & set(own):
            raise UserError(f"{some(given_away)} gives away the target, {target}, and cannot be an input.")
        relatives = [name for names in self.related if set(names) & set(own) for name in names]
        barred = {*own, *self._family(relatives, columns), *known(self.identity)}
        barred |= set() if self.group_input else set(self._family(groups, columns))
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

    def _fit(
        self, train: pd.DataFrame, target: np.ndarray, manifest: Manifest, where: str
    ) -> tuple[list[Code], list[str]]:
        """Each input's encoding, and notes on the columns that were screened out."""
        candidates, named = self._candidates(list(train), manifest.schema.target, manifest.schema.group_columns)
        categorical = {*self.codes, *(choose(name, train, "column") for name in listed(self.categorical))}
        codes: list[Code] = []
        dropped: dict[str, list[str]] = {}
        for name in candidates:
            numeric = name not in categorical and holds_numbers(train[name]) and not is_missing(train[name]).all()
            values = pd.Series(numbers(train[name], where), name=name) if numeric else categories(train[name])
            if reason := None if name in named else self._fault(values, target):
                dropped.setdefault(reason, []).append(name)
            elif numeric:
                codes.append(fit_numbers(name, values.to_numpy(), self.scaling))
            else:
                codes.append(fit_categories(name, values))
        notes = [f"left out of the inputs as {reason}: {some(names, 20)}" for reason, names in dropped.items()]
        if not codes:
            raise UserError(f"No column of {where} is left as an input. Name some in data.inputs. {'; '.join(notes)}")
        return codes, notes

    def _fault(self, values: pd.Series, target: np.ndarray) -> str | None:
        if values.nunique(dropna=False) < 2:
            return "constant in training"
        if not self.usual_inputs and identifies(values):
            return "keys, dates or free text"
        return "giving away the target (data.include keeps one)" if reveals(values, target) else None


def listed(names: Names) -> list[str]:
    """A list of columns, which may be written with commas."""
    return [name.strip() for name in names.split(",")] if isinstance(names, str) else names or []
