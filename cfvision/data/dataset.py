"""What every data set shares: its settings, and the way from its files to a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from cfvision.config.presets import Settings
from cfvision.data.decisions import DecisionMaker, attach_decisions
from cfvision.data.inputs.copies import contents, parted_copies, require_twins_apart
from cfvision.data.inputs.inject import Injection, inject
from cfvision.data.inputs.sources import Encoded, Files, Source
from cfvision.data.manifest import SPLITS, Manifest, Schema, Split
from cfvision.data.pairs.edits import Edits, attach
from cfvision.data.reading.columns import encode_groups, encode_target, is_missing
from cfvision.data.reading.people import join_keys
from cfvision.data.reading.splits import Draw, drawn_note, subsample
from cfvision.data.region import Ellipse
from cfvision.errors import UserError, choose, some
from cfvision.utils.tables import as_text
from cfvision.utils.vocabulary import MISSING, doubtful_labels, spell, split_names

Names = list[str] | str | None


@dataclass(frozen=True)
class Samples:
    """A data set as its files give it.

    Attributes:
        table: `id`, `split` (`train`, `val` or `test`) and every label column. Labels may be text or numbers.
        inputs: The inputs, row for row.
        orders: The order of a column's labels, where natural order is wrong.
        edits: The edits that come with the data.
        notes: What a reader of the results must know.
        where: The file, for messages; for a table of features, its `Origin`.
        face: Where the face is, if the images are aligned faces.
        people: For each row, a key that it shares with the other rows of its person.
        person_columns: The columns that named them.
        draw: How to draw a validation or test split, should the table have none.
        reading: How the files were read, by topic, for `cfvision data`.
        decided: The fields of the schema that reading has settled.
        doubts: What the user must settle before a new run.
        unread: The files that belong to the data and gave no samples, in words. They need `skip_missing`.
    """

    table: pd.DataFrame
    inputs: Source
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    edits: Sequence[Edits] = ()
    notes: tuple[str, ...] = ()
    where: object = ""
    face: Ellipse | None = None
    people: pd.Series | None = None
    person_columns: Sequence[str] = ()
    draw: Draw | None = None
    reading: Mapping[str, str] = field(default_factory=dict)
    decided: Settings = field(default_factory=dict)
    doubts: Sequence[str] = ()
    unread: Sequence[str] = ()

    def take(self, rows: np.ndarray) -> "Samples":
        """The samples at these positions."""
        people = None if self.people is None else self.people.iloc[rows]
        return replace(self, table=self.table.iloc[rows], inputs=self.inputs.take(rows), people=people)

    def without(self, rows: np.ndarray, what: str) -> "Samples":
        """The samples but for those marked, which a note counts."""
        if not rows.any():
            return self
        return replace(self.take(np.flatnonzero(~rows)), notes=(*self.notes, f"left out: {rows.sum():,} {what}"))


@dataclass(kw_only=True)
class DataSet(ABC):
    """A source of manifests. Its fields are the `data.*` settings.

    Attributes:
        name: The name in tables and pair folders.
        target: The column to predict.
        group: The column, or columns, whose values are the groups.
        positive: The positive one of two classes, where their names do not say.
        classes: Every class, in order.
        missing: The cells, besides empty ones and the usual marks, that mean that there is no value.
        subsample: Keep this many samples in all, or for each split named.
        seed: Draws the subsample and any split that the data set lacks. It does not follow the run's seed.
        skip_missing: Leave out the samples without a target or a file, and the twins without a file.
        inject: Replace the groups by an injected attribute with exact counterfactuals, as in CIFAR-10B.
        decision_maker: The person to whom a model may defer: recorded decisions, or a simulation.
    """

    name: str
    target: str
    group: list[str] | str
    positive: str | bool | None = None
    classes: Names = None
    missing: Names = None
    subsample: PositiveInt | dict[Split, PositiveInt] | None = None
    seed: NonNegativeInt = 0
    skip_missing: bool = False
    inject: Injection | None = None
    decision_maker: DecisionMaker | None = None

    terms_of_use: ClassVar[str] = ""
    published: ClassVar[bool] = False
    """Whether its files are as their authors published them, so that copies are known by their bytes."""
    editor: ClassVar[Settings] = {}
    """Its own defaults for `cfvision fit-editor`."""
    side_information: ClassVar[tuple[str, ...] | None] = None
    """What the data set's usual simulated decision-maker also sees; None if it has none."""

    @abstractmethod
    def read(self, root: Path | None, run_seed: int) -> Samples:
        """Read the labels, without opening any image. `root` is the user's `--root`."""

    def would_download(self, root: Path | None) -> bool:
        """Whether `read` would first have to download the files."""
        return False

    def manifest(self, root: Path | None, run_seed: int) -> Manifest:
        """Read the data set and apply the settings. Faulty labels are refused before any image is read."""
        samples = self.checked_samples(root, run_seed)
        if samples.doubts:
            raise UserError(samples.doubts[0])
        if samples.unread and not self.skip_missing:
            raise UserError(f"{root}: {samples.unread[0]}. To go on without them, pass --data.skip_missing true.")
        samples = self.labelled(replace(samples, notes=(*samples.notes, *samples.unread)))
        manifest = self._choose_rows(self._encode(samples), samples)
        return self.finish(self.fit_inputs(manifest, samples), samples, run_seed)

    def checked_samples(self, root: Path | None, run_seed: int) -> Samples:
        """What `read` gives, checked, with its whole numbers and truth values as text."""
        samples = self.read(root, run_seed)
        table = samples.table
        if table.empty:
            raise UserError(f"The label files of {self.name} list no samples.")
        if "id" not in table or "split" not in table or len(table) != len(samples.inputs):
            raise UserError(
                f"{type(self).__name__}.read must give the columns id and split, and an input for each row."
            )
        typed = [name for name in table if _is_typed(table[name], samples.inputs.are_images)]
        table = table.assign(**{name: as_text(table[[name]]).iloc[:, 0].to_numpy() for name in typed})
        if len(repeated := table["id"][table["id"].duplicated()]):
            raise UserError(f"{self.name} lists these samples more than once: {some(repeated)}.")
        if foreign := set(table["split"]) - set(SPLITS):
            raise UserError(f"{self.name} has the split {some(foreign)}, and each must be one of {some(SPLITS)}.")
        return replace(samples, table=table)

    def settled(self, schema: Schema) -> "DataSet":
        """The data set with settings that leave nothing open that this run's schema has settled."""
        return self

    def assemble(self, samples: Samples, target: np.ndarray, group: np.ndarray, schema: Schema) -> Manifest:
        """The manifest of samples with these labels, and with the twins that come with them."""
        table = samples.table.reset_index(drop=True)
        people = table["id"] if samples.people is None else samples.people
        manifest = Manifest(
            self.name,
            table[["id", "split"]].assign(target=target, group=group),
            table.drop(columns=["id", "split"]),
            samples.inputs,
            schema,
            notes=samples.notes,
            terms_of_use=self.terms_of_use,
            face=None if self.inject else samples.face,
            editor={} if self.inject else self.editor,
            people=people.to_numpy(object),
            reading=dict(samples.reading),
        )
        for edits in samples.edits:
            if not edits.conflict(manifest):
                manifest = attach(manifest, edits)
        return manifest

    def finish(self, manifest: Manifest, samples: Samples, run_seed: int) -> Manifest:
        """Encode the inputs as the schema says, and add any injected attributes and decisions."""
        if self.inject:
            manifest = inject(manifest, self.inject, run_seed)
        if self.decision_maker:
            manifest = attach_decisions(manifest, self.decision_maker, self.side_information, self.seed)
        return manifest

    @property
    def group_columns(self) -> list[str]:
        """The group's columns, as the user wrote them."""
        return split_names(self.group)

    @property
    def null_words(self) -> list[str] | None:
        """`missing`, if it is set."""
        return None if self.missing is None else split_names(self.missing)

    def encode_target(self, column: pd.Series, order: Sequence[str], notes: list[str]) -> tuple[np.ndarray, list[str]]:
        """The target of each row, and the classes."""
        positive = self.positive
        if isinstance(positive, bool):  # YAML reads yes and no so.
            word = "yes" if positive else "no"
            positive = word if word in {cell.casefold() for cell in column.unique()} else str(positive)
        return encode_target(column, split_names(self.classes) or order, positive, notes)

    def fit_inputs(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Add to the schema any preprocessing, fitted on the training rows that the subsample has left."""
        return manifest

    def find_copies(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Give the manifest its `contents`. Images with equal pixels are copies, whatever their format or metadata."""
        if self.published or not isinstance(manifest.inputs, Encoded):
            return manifest
        return replace(manifest, contents=np.array(manifest.inputs.pixel_hashes, object))

    def without_copies(self, manifest: Manifest, parted: np.ndarray) -> Manifest:
        """Leave out the marked samples, which have a copy in a later split."""
        kind = "images" if manifest.inputs.are_images else "rows"
        note = f"left out: {parted.sum():,} {kind} that are copies of a test or validation sample"
        return manifest.take(np.flatnonzero(~parted)).with_notes(f"{note} ({some(manifest.frame['id'][parted], 3)})")

    def labelled(self, samples: Samples) -> Samples:
        """The samples that have a target."""
        target = samples.table[choose(self.target, samples.table.columns.drop(["id", "split"]), "column")]
        if not self.classes:
            self.require_stated(target)
        lacking = (is_missing(target, self.null_words) & ~target.isin(split_names(self.classes))).to_numpy()
        if lacking.all() or (lacking.any() and not self.skip_missing):
            first = f", the first on line {target.index[lacking.argmax()]}" if target.index.name == "line" else ""
            raise UserError(
                f"{samples.where or self.name}: {lacking.sum():,} rows have no {target.name}{first}: "
                f"{some(samples.table['id'][lacking])}. Label them, or pass --data.skip_missing true to leave them out."
            )
        return samples.without(lacking, "rows without a target")

    def require_stated(self, column: pd.Series) -> None:
        """Refuse a value such as -1 or `Unknown`, unless `missing` says whether it stands for none."""
        cells = list(column.dropna().unique())
        if column.dtype.kind == "f":  # Such a code lies at an end of the measurements.
            cells.sort()
            cells = list(map(spell, cells[:4] + cells[-4:]))
        if self.missing is None and (doubtful := doubtful_labels(cells)):
            raise UserError(
                f"In the column {column.name}, {doubtful[0]!r} may be a value, or mean that there is none. Pass "
                f"--data.missing={quote(','.join(doubtful))} for none, or --data.missing='' for a value."
            )

    def _encode(self, samples: Samples) -> Manifest:
        labels, notes = samples.table.drop(columns=["id", "split"]), list(samples.notes)
        name = choose(self.target, labels, "column")
        target, classes = self.encode_target(labels[name], samples.orders.get(name, ()), notes)
        schema = Schema(
            name, classes, [], [], positive=None if self.positive is None else classes[1], **samples.decided
        )
        group = np.zeros(len(labels), np.int64)
        if not self.inject:
            columns = list(dict.fromkeys(choose(column, labels, "column") for column in self.group_columns))
            if name in columns or not columns:
                raise UserError(f"The group needs at least one column, and cannot include the target, {name}.")
            group, values = encode_groups(labels[columns], samples.orders, self.null_words, notes)
            schema = replace(schema, group_columns=columns, group_values=values)
        return self.assemble(replace(samples, notes=tuple(notes)), target, group, schema)

    def _choose_rows(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Draw the missing splits and the subsample, with each person and each sample's copies in one split."""
        manifest = self.find_copies(manifest, samples)
        if samples.draw:
            manifest = _draw_splits(manifest, samples.draw)
        if self.skip_missing:
            manifest = present_files(manifest)
        if self.subsample:
            manifest = _keep(manifest, subsample(manifest.frame, self.subsample, self.seed), "a subsample of {} of {}")
        if (parted := parted_copies(manifest)).any():
            manifest = self.without_copies(manifest, parted)
        require_twins_apart(manifest)
        if unknown := (manifest.frame["group"] == MISSING).sum():
            manifest = manifest.with_notes(
                f"{unknown:,} of {len(manifest):,} samples have no known group: they train, and count in no gap by "
                f"{', '.join(manifest.schema.group_columns)}"
            )
        return with_units(manifest)  # Not those of the draw: a row that was left out may have tied two others.


def subset_note(count: int, whole: int) -> tuple[str, ...]:
    """Label a copy of a data set that is smaller than the published one."""
    return (f"subset: {count:,} of the published {whole:,} samples",) if count < whole else ()


def with_units(manifest: Manifest) -> Manifest:
    """The manifest whose `people` also tie copies together, and are None if every row stands alone."""
    units = _units(manifest)
    return replace(manifest, people=None if units.is_unique else units.to_numpy(object))


def present_files(manifest: Manifest) -> Manifest:
    """Leave out the samples whose image is absent, and the twins whose file is."""
    if not isinstance(images := manifest.inputs, Encoded):
        return manifest
    if not len(present := images.present()):
        names = some(map(images.name, range(len(images))))
        raise UserError(f"All {len(images):,} images of {manifest.name} are missing: {names}.")
    manifest = _keep(manifest, present, "the {} of {} samples whose image is present")
    for role, twins in manifest.twins.items():
        if isinstance(twins.edited, Files) and len(kept := twins.edited.present()) < len(twins.rows):
            note = f"the {len(kept):,} of {len(twins.rows):,} {role} twins whose image is present"
            manifest = replace(manifest, twins=manifest.twins | {role: twins.take(kept)}).with_notes(note)
    return manifest


def _is_typed(column: pd.Series, of_images: bool) -> bool:
    """Whether a column holds anything but text. A table of features keeps its floats, which are measurements."""
    if column.dtype.kind == "f":
        return of_images
    return column.hasnans or not all(isinstance(cell, str) for cell in column.unique())


def _draw_splits(manifest: Manifest, draw: Draw) -> Manifest:
    """Draw the splits that the data lacks, if any."""
    frame = manifest.frame
    if not (notes := drawn_note(frame["split"])):
        return manifest
    strata = frame.groupby(["group", "target"] if manifest.schema.classes else ["group"]).ngroup()
    split = draw(frame["split"], _units(manifest), strata)
    return replace(manifest, frame=frame.assign(split=split)).with_notes(*notes)


def _units(manifest: Manifest) -> pd.Series:
    """For each row, a key that it shares with its person's rows, and with those whose content or twin is the same."""
    keys = pd.Series(manifest.people, dtype=object)
    if not manifest.inputs.are_images and manifest.contents is None:
        return keys
    return join_keys(keys, pd.concat(contents(manifest)))


def _keep(manifest: Manifest, rows: np.ndarray, note: str) -> Manifest:
    if len(rows) == len(manifest):
        return manifest
    return manifest.take(rows).with_notes(note.format(f"{len(rows):,}", f"{len(manifest):,}"))
