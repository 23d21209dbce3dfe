"""Labels as integer codes, and whom the predictions are about: each row's group, weight and person."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cfvision.audit.reading.columns import PredictionTable
from cfvision.audit.statistics.design import Design
from cfvision.errors import UserError, some
from cfvision.utils.vocabulary import (
    MAX_CLASSES,
    MAX_GROUPS,
    MISSING,
    Vocabulary,
    gather_labels,
    label_key,
    null_labels,
    spell,
    unknown_groups,
)

Grouping = tuple[list[str], np.ndarray]
"""The groups' names, and each row's code."""


class LabelColumn:
    """One column's distinct values, so that the work on text does not grow with the number of rows."""

    def __init__(self, table: PredictionTable, name: str, of_groups: bool = False) -> None:
        self.table, self.name = table, name
        self.rows, distinct = pd.factorize(table.frame[name].to_numpy())
        if len(distinct) > 10 * MAX_CLASSES:
            advice = (
                "Put a numeric attribute into bands." if of_groups else f"Scores go in `score`. {numeric_advice(table)}"
            )
            raise UserError(
                f"{name} has {len(distinct):,} different values, such as {some(distinct[:3])}; expected labels, "
                f"of at most {MAX_GROUPS} groups and {MAX_CLASSES:,} classes. {advice}"
            )
        self.values = [str(value).strip() for value in distinct]
        self.counts: Counter[str] = Counter()
        for value, count in zip(self.values, np.bincount(self.rows[self.rows >= 0]), strict=True):
            if value:
                self.counts[spell(value)] += int(count)

    def where(self, values: Iterable[str]) -> np.ndarray:
        """Which rows hold one of these values."""
        wanted = set(values)
        return np.array([*(value in wanted for value in self.values), "" in wanted])[self.rows]

    def require(self) -> None:
        """Refuse empty cells."""
        remedy = (
            f"Fill or remove such rows. If a word such as NA is a class, list all in {self.table.option('classes')}."
        )
        if self.table.frame.index.name != "line":
            remedy += " pandas reads the labels None and NA as empty unless given keep_default_na=False."
        self.table.refuse(self.where([""]), f"{self.name} is empty", remedy)

    def blank(self, labels: Collection[str]) -> None:
        """Read these labels as empty."""
        self.values = ["" if spell(value) in labels else value for value in self.values]
        self.counts = Counter({label: count for label, count in self.counts.items() if label not in labels})

    def blank_nulls(self, known: Vocabulary, missing: Collection[str] | None = None) -> None:
        """Read `NA`, `nan`, the user's `missing` and the like as empty, unless they are known labels."""
        foreign = [label for label in self.counts if known.find(label) == MISSING]
        self.blank(null_labels(foreign) | null_labels(foreign, missing))

    def encode(self, vocabulary: Vocabulary) -> np.ndarray:
        """A code for every row, MISSING where it is empty."""
        codes = [vocabulary.find(value) if value else MISSING for value in self.values]
        if unknown := [value for value, code in zip(self.values, codes, strict=True) if value and code == MISSING]:
            problem = f"{self.name} is {unknown[0]!r}"
            self.table.refuse(self.where(unknown[:1]), problem, f"Expected one of {some(vocabulary.names, 10)}.")
        first: dict[int, str] = {}
        for value, code in zip(self.values, codes, strict=True):
            if value and label_key(other := first.setdefault(code, value)) != label_key(value):
                problem = f"{self.name} is {value!r}, and elsewhere {other!r}"
                remedy = "These may be one code or two. Spell them alike, or list both."
                self.table.refuse(self.where([value]), problem, remedy)
        return np.array([*codes, MISSING])[self.rows]


def gather(columns: Sequence[LabelColumn], notes: list[str]) -> Vocabulary:
    """The labels of some columns in natural order, each under its commonest spelling in the first that has it."""
    return gather_labels([column.counts for column in columns], notes)


def declare(labels: Iterable[object]) -> Vocabulary:
    """The caller's own vocabulary, in the caller's order."""
    names = (label.strip() if isinstance(label, str) else spell(np.asarray(label)[()]) for label in labels)
    return Vocabulary(dict.fromkeys(names))


def numeric_advice(table: PredictionTable) -> str:
    """What to do about a target that is a measurement."""
    return f"For a numeric target, pass {table.option('regression', True)}."


@dataclass
class Sampling:
    """The rows of an audit.

    Attributes:
        table: The columns by role, as given.
        groups: The groups. Those of several columns are the combinations that occur.
        group: Each row's code, or MISSING where its group is unknown.
        group_values: Each group's label in each group column.
        attributes: If there are several group columns, each one's own grouping.
        design: The weights and people.
        notes: Remarks for the result, to which metrics may add.
    """

    table: PredictionTable
    groups: list[str]
    group: np.ndarray
    group_values: list[list[str]]
    attributes: dict[str, Grouping]
    design: Design
    notes: list[str]

    @staticmethod
    def read(
        table: PredictionTable, declared: Iterable[object] | None, missing: Collection[str] | None, notes: list[str]
    ) -> "Sampling":
        """Encode what `read_columns` gives. Rows of weight 0 are left out."""
        table, weight = _weighted_rows(table, notes)
        names = table.groups
        if len(names) > 1 and declared is not None:
            raise UserError("groups= lists the groups of one column, and there are several. Leave it out.")
        attributes = {name: _attribute(table, name, declared, missing, notes) for name in names}
        if len(names) > 1:
            values, group = _intersections(attributes, notes)
            groups = [" & ".join(map("{}={}".format, names, labels)) for labels in values]
        else:
            groups, group = attributes.popitem()[1]
            values = [[label] for label in groups]
        if len(groups) > MAX_GROUPS:
            raise UserError(
                f"Found {len(groups):,} groups ({some(groups, 3)}); the limit is {MAX_GROUPS}. "
                "Merge rare groups, or put a numeric attribute into bands."
            )
        sizes = np.bincount(group + 1)
        if sizes[0]:
            notes.append(
                f"The group is unknown for {sizes[0]:,} of {len(group):,} samples. "
                "They count in figures over all samples, and are left out of cells and gaps."
            )
        if np.count_nonzero(sizes[1:]) == 1:
            notes.append("All samples are of one group, so no gap between groups is defined.")
        return Sampling(table, groups, group, values, attributes, Design(weight, _people(table, notes)), notes)

    @property
    def known(self) -> np.ndarray | slice:
        """An index of the rows whose group is known."""
        return slice(None) if self.group.min() != MISSING else self.group != MISSING


def _attribute(
    table: PredictionTable,
    name: str,
    declared: Iterable[object] | None,
    missing: Collection[str] | None,
    notes: list[str],
) -> Grouping:
    column = LabelColumn(table, table.groups[name], of_groups=True)
    if declared is None:
        setting = "--missing" if table.command_line else "missing"
        column.blank(nulls := unknown_groups(column.counts, name, missing, setting))
        if not column.counts:
            raise UserError(
                f"No sample has a group in the column {name}. If NA or None is a group's name, pass {setting}=''."
            )
        if nulls:
            notes.append(f"In the column {name}, read as unknown: {some(sorted(nulls))}.")
        groups = gather([column], notes)
    else:
        groups = declare(declared)
        column.blank_nulls(groups, missing)
    return groups.names, column.encode(groups)


def _intersections(attributes: dict[str, Grouping], notes: list[str]) -> tuple[list[list[str]], np.ndarray]:
    """The labels of each combination that occurs, and each row's code."""
    labels, codes = zip(*attributes.values(), strict=True)
    known = np.min(codes, axis=0) != MISSING
    if not known.any():
        raise UserError(f"No sample has a value in each of {some(attributes, 10)}. Choose fewer group columns.")
    rows = pd.DataFrame(np.transpose(codes)[known])
    combinations = rows.groupby(list(rows.columns))
    values = [[names[code] for names, code in zip(labels, key, strict=True)] for key in combinations.size().index]
    if (possible := math.prod(map(len, labels))) > len(values):
        notes.append(
            f"Only {len(values):,} of the {possible:,} combinations of {' and '.join(attributes)} occur. "
            "The figures say nothing of the others."
        )
    group = np.full(len(known), MISSING)
    group[known] = combinations.ngroup()
    return values, group


def _weighted_rows(table: PredictionTable, notes: list[str]) -> tuple[PredictionTable, np.ndarray | None]:
    """The rows that have any weight, and their weights unless all are equal."""
    if "weight" not in table:
        return table, None
    weight = table.numbers("weight")
    table.refuse(np.isnan(weight), "the weight is empty", "Give every row a weight.")
    table.refuse(weight < 0, f"the weight is {weight[(weight < 0).argmax()]:g}", "A weight cannot be negative.")
    if not weight.any():
        raise UserError(f"{table.origin}: every weight is 0, so there is nothing to audit.")
    if not weight.all():
        notes.append(f"Samples of weight 0 ({(weight == 0).sum():,}) are left out.")
        table, weight = replace(table, frame=table.frame[weight > 0]), weight[weight > 0]
    return table, None if (weight == weight[0]).all() else weight / weight.max()


def _people(table: PredictionTable, notes: list[str]) -> np.ndarray | None:
    """Each row's person, unless nobody has two rows. A row that names nobody stands alone."""
    if "identity" not in table:
        return None
    person, distinct = pd.factorize(table.frame["identity"].to_numpy())
    if distinct.dtype.kind not in "iuf":
        names = [str(name).strip() for name in distinct]
        nulls = null_labels(names)
        keys = [None if name in nulls else label_key(name, loose=True) for name in names]
        codes, people = pd.factorize(np.array(keys, object))
        if merged := int((codes != MISSING).sum()) - len(people):
            notes.append(
                f"Names of people that differ from another only in spelling ({merged:,}) are read as the same."
            )
        person = np.append(codes, MISSING)[person]
    alone = person == MISSING
    person[alone] = person.max() + 1 + np.arange(alone.sum())
    return person if person.max() + 1 < len(person) else None
