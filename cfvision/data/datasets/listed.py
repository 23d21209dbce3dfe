"""What data sets in a user's own table share: splits and people in its columns, and labels that are conditions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import pandas as pd

from cfvision.data.dataset import DataSet, Samples
from cfvision.data.manifest import SPLITS, Schema
from cfvision.data.reading.conditions import Condition
from cfvision.data.reading.people import may_be_category, person_columns
from cfvision.data.reading.splits import is_none, read_splits
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.vocabulary import require_no_errors


@dataclass(kw_only=True)
class ListedDataSet(DataSet):
    """A row for each sample. The target and each group column may be a condition, such as `age>=25`.

    Attributes:
        split: The column of splits, or `none` to draw them. By default, the one column that can be meant.
        identity: The column of people, whose rows stay in one split, or `none`. By default, any that is so named.
    """

    split: str | None = None
    identity: str | None = None

    conditions: ClassVar[Mapping[str, str]] = {}
    """Conditions with a name of their own."""
    looks_for_people: ClassVar[bool] = False
    """Whether a column is taken to name people because of its name."""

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

    def derive(self, table: pd.DataFrame, names: Iterable[str], where: object, check: bool = False) -> pd.DataFrame:
        """The table with a column under each of these names: one in another spelling, or a condition's.

        With `check`, a condition on a value that no row has is refused.
        """
        table = table.copy(deep=False)
        for name in names:
            condition = None if fold(name) in map(fold, table) else self.condition(name)
            try:
                cells = table[choose(condition.column if condition else name, table, "column")]
            except UserError as error:
                raise UserError(f"{where} needs the column {self.source(name)}. {error}") from None
            if condition and check:
                condition.check(cells)
            table[name] = condition(cells, where, self.null_words) if condition else cells
        return table

    def with_labels(self, table: pd.DataFrame, wanted: Sequence[str], where: object) -> tuple[pd.DataFrame, list[str]]:
        """The table with its conditions' columns, and the columns of the target and groups in `wanted`."""
        present = set(map(fold, table))
        table = self.derive(table, [name for name in self.conditions if fold(self.source(name)) in present], where)
        spelled = [name for name in wanted if fold(name) not in present and Condition.parse(name)]
        table = self.derive(table, spelled, where, check=True)
        labels = list(dict.fromkeys(choose(name, table, "column") for name in wanted))
        if reserved := {"id", "split"} & set(labels):
            raise UserError(f"The column {some(reserved)} cannot be the target or a group. Rename it.")
        return table, labels

    def settled(self, schema: Schema) -> "ListedDataSet":
        return replace(self, split="none")

    def labelled(self, samples: Samples) -> Samples:
        """Refuse a condition on a doubtful value, such as -1, which would give its rows a class or a group."""
        table = samples.table
        for condition in filter(None, map(Condition.parse, [self.target, *self.group_columns])):
            if fold(condition.column) in map(fold, table):
                cells = table[choose(condition.column, table, "column")].astype(str)
                require_no_errors(cells.unique(), condition.column)
                self.require_stated(cells)
        return super().labelled(samples)

    def given_splits(
        self, others: pd.DataFrame, by_file: pd.Series | None, where: object
    ) -> tuple[pd.Series, str | None, str]:
        """Each row's split, the column that gave it, and in words where the splits came from.

        Args:
            others: A table less its labels.
            by_file: The splits that the files' or folders' names give. Unless `split` is set, a row that they hold
                out stays held out, whatever a column says.
            where: The file, for messages.
        """
        split, column = read_splits(others, self.split, where)
        sources = []
        if column is not None:
            meanings = pd.DataFrame({"cell": others[column], "split": split}).drop_duplicates().sort_values("cell")
            renamed = [f"{cell} is {name}" for cell, name in meanings.to_numpy() if cell != name]
            sources.append(f"the column {column}" + (f", where {some(renamed, 6)}" if renamed else ""))
        if by_file is not None and not self.split:
            split = split.where(split.map(SPLITS.index) > by_file.map(SPLITS.index), by_file)
            sources.append("the names of the files or folders")
        return split, column, ", and ".join(sources) or "the file gives none"

    def person_columns(self, table: pd.DataFrame, labels: list[str]) -> tuple[list[str], list[str]]:
        """The columns that name people, of which `labels` are none unless named; and the doubts about further ones."""
        if self.identity:
            return [] if is_none(self.identity) else [choose(self.identity, table, "column of people")], []
        columns, doubts = [], []
        for name in person_columns(table.drop(columns=labels)) if self.looks_for_people else ():
            if may_be_category(table[name]):
                doubts.append(
                    f"The column {name} may name people, or be a category: {some(table[name].unique())}. "
                    f"Pass --data.identity {name} to keep each value in one split, or else --data.identity with "
                    "the column of people, or none."
                )
            else:
                columns.append(name)
        return columns, doubts
