"""The manifest: one row per sample, with its split, target, group and twins."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cfvision.data.inputs.sources import Rows, Source, array_hash
from cfvision.data.reading.columns import encode
from cfvision.data.region import Ellipse
from cfvision.errors import UserError, choose
from cfvision.utils.files import stable_hash
from cfvision.utils.vocabulary import MAX_GROUPS, MISSING, Vocabulary, usual_positive

Split = Literal["train", "val", "test"]
SPLITS = get_args(Split)
Role = Literal["cf", "unseen", "g", "noop"]
"""What an edit changes: the sensitive attribute, the correlated attribute, or nothing. `unseen` is `cf` by a second
editor, whose edits nothing trains on."""
CHANGE_GROUP = ("cf", "unseen")


@dataclass(frozen=True)
class Twins:
    """Edited versions of some of a manifest's rows.

    Attributes:
        rows: The manifest rows that have a twin, ascending.
        edited: One edited input for each of `rows`.
        group: The group that each edited input shows, or -1 where that is unknown.
        factual: The unedited side of each pair, where it went through the editor's geometry and encoding.
            Otherwise the manifest's own input is that side.
        origin: How the evaluation pairs were checked, for the audit to print.
        attribute: The column that the edit changes, if known.
        folders: What is known of the quality of each pair folder that they came from.
    """

    rows: Rows
    edited: Source
    group: NDArray[np.int64]
    factual: Source | None = None
    origin: str = "not reviewed"
    attribute: str | None = None
    folders: tuple[dict[str, Any], ...] = ()

    def find(self, rows: Rows) -> tuple[Rows, Rows]:
        """Which of these manifest rows have a twin, as positions among them, and where each twin is."""
        positions = np.searchsorted(self.rows, rows)
        inside = np.flatnonzero(positions < len(self.rows))
        paired = inside[self.rows[positions[inside]] == rows[inside]]
        return paired, positions[paired]

    def take(self, positions: Rows) -> "Twins":
        """The twins at these ascending positions."""
        factual = None if self.factual is None else self.factual.take(positions)
        edited = self.edited.take(positions)
        return replace(self, rows=self.rows[positions], edited=edited, group=self.group[positions], factual=factual)

    def within(self, rows: Rows) -> "Twins":
        """The twins of these ascending manifest rows, renumbered to match."""
        kept = self.take(np.flatnonzero(np.isin(self.rows, rows)))
        return replace(kept, rows=np.searchsorted(rows, kept.rows))


@dataclass(frozen=True)
class Schema:
    """What a classifier predicts, and for whom. A run stores it, so that it applies without its data.

    Attributes:
        target: The target's column.
        classes: The target's labels, in the order of the logits. Empty for regression.
        group_columns: The columns whose combinations are the groups.
        group_values: For each group, its value in each of those columns.
        inputs: For a table, how each of the model's columns is encoded.
        target_scale: For regression, the mean and deviation of the training targets.
        positive: The positive one of two classes, if the user named it. It is then the second.
        decimal: For a table, the decimal mark of its file, if that was shown or named.
        image_column: The column of a user's label file that named the images.
        early_reading: Whether an early release read the table, to which `1.382` was a decimal in any file, and a
            condition on `NA` had an answer.
    """

    target: str
    classes: list[str]
    group_columns: list[str]
    group_values: list[list[str]]
    inputs: list[dict[str, Any]] = field(default_factory=list)
    target_scale: list[float] = field(default_factory=list)
    positive: str | None = None
    decimal: str | None = None
    image_column: str | None = None
    early_reading: bool = False

    @property
    def groups(self) -> list[str]:
        """The groups' names, such as `Female` or `Male=1 & Young=0`."""
        if len(self.group_columns) == 1:
            return [values[0] for values in self.group_values]
        return [" & ".join(map("{}={}".format, self.group_columns, values)) for values in self.group_values]

    @property
    def positive_class(self) -> str | None:
        """The positive class, if the user named it or the classes' names, such as no and yes, settle it."""
        usual = usual_positive(self.classes)
        return self.positive or (None if usual is None else self.classes[usual])

    @property
    def outputs(self) -> int:
        """The width of the model's output."""
        return len(self.classes) or 1

    def find_group(self, values: Iterable[str]) -> int:
        """The group with these values, in any spelling, in the group's columns; -1 if there is none."""
        vocabularies, groups = self._group_index
        return groups.get(tuple(map(Vocabulary.find, vocabularies, values)), MISSING)

    @cached_property
    def _group_index(self) -> tuple[list[Vocabulary], dict[tuple[int, ...], int]]:
        vocabularies = [Vocabulary(dict.fromkeys(column)) for column in zip(*self.group_values, strict=True)]
        keys = (tuple(map(Vocabulary.find, vocabularies, values)) for values in self.group_values)
        return vocabularies, {key: group for group, key in enumerate(keys)}


@dataclass(frozen=True)
class Manifest:
    """A data set, ready to train on.

    Attributes:
        name: The data set's name.
        frame: `id` (unique text), `split`, `target` (an index into the classes, or a number) and `group` (an index,
            or -1 where it is unknown).
        attributes: Every label column of the data set, as it was read, row for row.
        inputs: The images or feature rows, row for row.
        schema: The names behind the indices.
        twins: Edited inputs by role.
        extras: Further numbers per row that batches carry to terms, but never to the model.
        notes: What a reader of the results must know: drawn, injected, a subset.
        terms_of_use: Who made the data, and what it may be used for.
        face: Where the face is, in a data set of aligned faces.
        editor: The data set's own defaults for `cfvision fit-editor`.
        people: For each row, a name that it shares with the other rows of its person, and with copies of its image.
            None if every row stands alone.
        reading: How the files were read, by topic.
        contents: For a user's own data, a hash that a row shares with its copies, however they were saved.
    """

    name: str
    frame: pd.DataFrame
    attributes: pd.DataFrame
    inputs: Source
    schema: Schema
    twins: dict[Role, Twins] = field(default_factory=dict)
    extras: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    terms_of_use: str = ""
    face: Ellipse | None = None
    editor: dict[str, Any] = field(default_factory=dict)
    people: NDArray[np.object_] | None = None
    reading: dict[str, str] = field(default_factory=dict)
    contents: NDArray[np.object_] | None = None

    def __len__(self) -> int:
        return len(self.frame)

    def rows(self, split: str) -> Rows:
        """The positions of a split's samples, in natural order."""
        return np.flatnonzero(self.frame["split"].to_numpy() == split)

    def find(self, ids: Iterable[str]) -> Rows:
        """The position of the sample with each id, or -1 where there is none."""
        return pd.Index(self.frame["id"]).get_indexer(ids)

    def with_notes(self, *notes: str) -> "Manifest":
        """The manifest with further notes."""
        return replace(self, notes=(*self.notes, *notes))

    def column(self, name: str) -> tuple[NDArray[np.int64], list[str]]:
        """A label column as each row's index, or -1 where it has none, and the values behind them."""
        if [name] == self.schema.group_columns:
            return self.label_arrays[1], self.schema.groups
        if name == self.schema.target and self.schema.classes:
            return self.label_arrays[0], self.schema.classes
        codes, values = encode(self.attributes[choose(name, self.attributes, "column")].astype(str))
        if not 2 <= len(values) <= MAX_GROUPS:
            raise UserError(f"The column {name} has {len(values):,} values; it needs 2 to {MAX_GROUPS}.")
        return codes, values

    def take(self, rows: Rows) -> "Manifest":
        """The manifest of these ascending rows."""
        return replace(
            self,
            frame=self.frame.iloc[rows].reset_index(drop=True),
            attributes=self.attributes.iloc[rows].reset_index(drop=True),
            inputs=self.inputs.take(rows),
            twins={role: twins.within(rows) for role, twins in self.twins.items()},
            extras={name: values[rows] for name, values in self.extras.items()},
            people=None if self.people is None else self.people[rows],
            contents=None if self.contents is None else self.contents[rows],
        )

    def counts(self) -> list[dict[str, Any]]:
        """The samples, and those with a counterfactual twin, in each split × group × target that has any."""
        schema = self.schema
        cells = self.frame.assign(
            split=self.frame["split"].map(SPLITS.index),
            target=self.frame["target"] if schema.classes else 0,
            paired=self.frame.index.isin(self.twins["cf"].rows if "cf" in self.twins else []),
        )
        groups, classes = [*_json_labels(schema.groups), None], _json_labels(schema.classes) or [None]
        return [
            {
                "split": SPLITS[split],
                "group": groups[group],
                "target": classes[target],
                "n": len(cell),
                "pairs": int(cell.sum()),
            }
            for (split, group, target), cell in cells.groupby(["split", "group", "target"])["paired"]
        ]

    @cached_property
    def label_arrays(self) -> tuple[NDArray[Any], NDArray[np.int64]]:
        """Each row's target and group, which batches look up too often for pandas."""
        target = self.frame["target"].to_numpy(np.int64 if self.schema.classes else np.float32)
        return target, self.frame["group"].to_numpy(np.int64)

    @cached_property
    def labels_hash(self) -> str:
        """A hash of the ids, splits, targets and groups."""
        extras = {name: array_hash(values) for name, values in self.extras.items()}
        return stable_hash(self.frame.to_dict("list"), self.schema.classes, self.schema.groups, extras)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """Hashes of the labels, inputs and twins. It reads each file, and names those that are missing."""
        twins = {
            role: [pair.rows.tolist(), pair.group.tolist(), pair.edited.digest, pair.factual and pair.factual.digest]
            for role, pair in self.twins.items()
            if len(pair.rows)
        }
        return {"labels": self.labels_hash, "inputs": self.inputs.digest, "pairs": stable_hash(twins)}


def _json_labels(labels: list[str]) -> list[Any]:
    """Labels as numbers, where all of them are plain whole numbers."""
    plain = all(label.isascii() and label.isdecimal() and str(int(label)) == label for label in labels)
    return [int(label) if plain else label for label in labels]
