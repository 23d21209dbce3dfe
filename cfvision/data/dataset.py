"""What every data set shares: its settings, and the way from its files to a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from cfvision.config.presets import Settings
from cfvision.data.copies import contents, require_twins_apart, without_parted_copies
from cfvision.data.decisions.attach import attach_decisions
from cfvision.data.decisions.decision_maker import DecisionMaker
from cfvision.data.inject import Injection, inject
from cfvision.data.labels import codes_of, encode_groups, encode_target
from cfvision.data.manifest import Manifest, Schema, Split
from cfvision.data.pairs.edits import Edits, attach
from cfvision.data.people import join_keys
from cfvision.data.region import Ellipse
from cfvision.data.sources import Encoded, Files, Source
from cfvision.data.splits import Draw, drawn_note, subsample
from cfvision.errors import UserError, choose, some
from cfvision.utils.vocabulary import MISSING, Vocabulary, null_labels, split_names

Names = list[str] | str | None


@dataclass(frozen=True)
class Samples:
    """A data set as its files give it.

    Attributes:
        table: `id`, `split` and every label column, as text.
        inputs: The inputs, row for row.
        orders: The order of a column's labels, where natural order is wrong.
        edits: The edits that come with the data.
        notes: What a reader of the results must know.
        where: The file, for messages.
        face: Where the face is, if the images are aligned faces.
        people: For each row, a key that it shares with the other rows of its person.
        draw: How to draw a validation or test split, should the table have none.
        reading: How the files were read, by topic, for `cfvision data`.
        decided: The fields of the schema that reading has settled.
    """

    table: pd.DataFrame
    inputs: Source
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    edits: Sequence[Edits] = ()
    notes: tuple[str, ...] = ()
    where: str = ""
    face: Ellipse | None = None
    people: pd.Series | None = None
    draw: Draw | None = None
    reading: Mapping[str, str] = field(default_factory=dict)
    decided: Settings = field(default_factory=dict)

    def take(self, rows: np.ndarray) -> "Samples":
        """The samples at these positions."""
        people = None if self.people is None else self.people.iloc[rows]
        return replace(self, table=self.table.iloc[rows], inputs=self.inputs.take(rows), people=people)


@dataclass(frozen=True)
class Stored:
    """What a run stored of its data: the schema, each sample's `id` and `split`, and the notes."""

    schema: Schema
    samples: pd.DataFrame
    notes: tuple[str, ...]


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
        stored: No setting. To read a run's data again, what the run stored, so that nothing is decided anew.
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
    stored: Stored | None = field(default=None, init=False, repr=False)

    terms: ClassVar[str] = ""
    editor: ClassVar[Settings] = {}
    """Its own defaults for `cfvision fit-editor`."""
    side_information: ClassVar[tuple[str, ...] | None] = None
    """What the data set's usual simulated decision-maker also sees; None if it has none."""

    @abstractmethod
    def read(self, root: Path | None, run_seed: int) -> Samples:
        """Read the labels, without opening any image."""

    def would_download(self, root: Path | None) -> bool:
        """Whether `read` would first have to download the files."""
        return False

    def manifest(self, root: Path | None, run_seed: int) -> Manifest:
        """Read the data set and apply the settings. Faulty labels are refused before any image is read."""
        samples = self.read(root, run_seed)
        if samples.table.empty:
            raise UserError(f"The label files of {self.name} list no samples.")
        if len(repeated := samples.table["id"][samples.table["id"].duplicated()]):
            raise UserError(f"{self.name} lists these samples more than once: {some(repeated)}.")
        samples = self._labelled(samples) if self.stored is None else _as_stored(samples, self.stored)
        manifest = self._encode(samples)
        for edits in samples.edits:
            if not edits.conflict(manifest):
                manifest = attach(manifest, edits)
        manifest = self.fit_inputs(self._choose_rows(manifest, samples), samples)
        if self.inject:
            manifest = inject(manifest, self.inject, run_seed)
        if self.decision_maker:
            manifest = attach_decisions(manifest, self.decision_maker, self.side_information, self.seed)
        return manifest if self.stored is None else replace(manifest, notes=self.stored.notes)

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
        if self.stored:
            return codes_of(column, Vocabulary(self.stored.schema.classes)), self.stored.schema.classes
        positive = self.positive
        if isinstance(positive, bool):  # YAML reads yes and no so.
            word = "yes" if positive else "no"
            positive = word if word in {cell.casefold() for cell in column.unique()} else str(positive)
        return encode_target(column, split_names(self.classes) or order, positive, notes)

    def fit_inputs(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Fit any preprocessing, on the training rows that the subsample has left."""
        return manifest

    def _labelled(self, samples: Samples) -> Samples:
        """The samples that have a target."""
        target = samples.table[choose(self.target, samples.table.columns.drop(["id", "split"]), "column")]
        if target.dtype.kind == "f":
            lacking = target.isna().to_numpy()
        else:
            nulls = null_labels(list(target.unique()), self.null_words) - set(split_names(self.classes))
            lacking = target.isin(nulls).to_numpy()
        if not lacking.any():
            return samples
        if not self.skip_missing or lacking.all():
            first = f", the first on line {target.index[lacking.argmax()]}" if target.index.name == "line" else ""
            raise UserError(
                f"{samples.where or self.name}: {lacking.sum():,} rows have no {target.name}{first}: "
                f"{some(samples.table['id'][lacking])}. Label them, or pass --data.skip_missing true to leave them out."
            )
        note = f"left out: {lacking.sum():,} rows without a target"
        return replace(samples.take(np.flatnonzero(~lacking)), notes=(*samples.notes, note))

    def _encode(self, samples: Samples) -> Manifest:
        table, notes = samples.table.reset_index(drop=True), list(samples.notes)
        attributes = table.drop(columns=["id", "split"])
        target = choose(self.target, attributes, "column")
        target_codes, classes = self.encode_target(table[target], samples.orders.get(target, ()), notes)
        frame = table[["id", "split"]].assign(target=target_codes, group=0)
        positive = None if self.positive is None else classes[1]
        schema = Schema(target, classes, [], [], positive=positive, **samples.decided)
        if not self.inject:
            columns = list(dict.fromkeys(choose(name, attributes, "column") for name in self.group_columns))
            if target in columns or not columns:
                raise UserError(f"The group needs at least one column, and cannot include the target, {target}.")
            if self.stored:
                values, find = self.stored.schema.group_values, cache(self.stored.schema.find_group)
                frame["group"] = [find(row) for row in table[columns].itertuples(index=False, name=None)]
            else:
                frame["group"], values = encode_groups(table[columns], samples.orders, self.null_words, notes)
            schema = replace(schema, group_columns=columns, group_values=values)
        about: Settings = {"notes": tuple(notes), "terms": self.terms, "reading": dict(samples.reading)}
        manifest = Manifest(self.name, frame, attributes, samples.inputs, schema, **about)
        return manifest if self.inject else replace(manifest, face=samples.face, editor=self.editor)

    def _choose_rows(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Draw the missing splits and the subsample, with each person and each image in one split."""
        people = manifest.frame["id"] if samples.people is None else samples.people
        manifest = replace(manifest, people=people.to_numpy(object))
        if samples.draw and self.stored is None:
            manifest = _draw_splits(manifest, samples.draw)
        if self.skip_missing and isinstance(manifest.inputs, Encoded):
            manifest = _skip_missing(manifest, manifest.inputs)
        if self.stored is None:
            if self.subsample:
                rows = subsample(manifest.frame, self.subsample, self.seed)
                manifest = _keep(manifest, rows, "a subsample of {} of {}")
            if manifest.inputs.are_images:
                manifest = without_parted_copies(manifest)
                require_twins_apart(manifest)
        if unknown := (manifest.frame["group"] == MISSING).sum():
            manifest = manifest.with_notes(
                f"{unknown:,} of {len(manifest):,} samples have no known group: they train, and count in no gap by "
                f"{', '.join(manifest.schema.group_columns)}"
            )
        units = _units(manifest)  # Not those of the draw: a row that was left out may have tied two others.
        return replace(manifest, people=None if units.is_unique else units.to_numpy(object))


def subset_note(count: int, whole: int) -> tuple[str, ...]:
    """Label a copy of a data set that is smaller than the published one."""
    return (f"subset: {count:,} of the published {whole:,} samples",) if count < whole else ()


def _as_stored(samples: Samples, stored: Stored) -> Samples:
    """The samples that a run had, in its splits."""
    split = samples.table["id"].map(dict(zip(stored.samples["id"], stored.samples["split"], strict=True)))
    return replace(samples, table=samples.table.assign(split=split)).take(np.flatnonzero(split.notna()))


def _draw_splits(manifest: Manifest, draw: Draw) -> Manifest:
    """Draw the splits that the data lacks, if any."""
    frame = manifest.frame
    if not (notes := drawn_note(frame["split"])):
        return manifest
    strata = frame.groupby(["group", "target"] if manifest.schema.classes else ["group"]).ngroup()
    split = draw(frame["split"], _units(manifest), strata)
    return replace(manifest, frame=frame.assign(split=split)).with_notes(*notes)


def _units(manifest: Manifest) -> pd.Series:
    """For each row, a key that it shares with its person's rows, and with those whose image or twin is the same."""
    keys = pd.Series(manifest.people, dtype=object)
    if not manifest.inputs.are_images:
        return keys
    return join_keys(keys, pd.concat(contents(manifest)))


def _skip_missing(manifest: Manifest, images: Encoded) -> Manifest:
    """Leave out the samples whose image is absent, and the twins whose file is."""
    if not len(present := images.present()):
        names = some(map(images.name, range(len(images))))
        raise UserError(f"All {len(images):,} images of {manifest.name} are missing: {names}.")
    manifest = _keep(manifest, present, "the {} of {} samples whose image is present")
    for role, twins in manifest.twins.items():
        if isinstance(twins.edited, Files) and len(kept := twins.edited.present()) < len(twins.rows):
            note = f"the {len(kept):,} of {len(twins.rows):,} {role} twins whose image is present"
            manifest = replace(manifest, twins=manifest.twins | {role: twins.take(kept)}).with_notes(note)
    return manifest


def _keep(manifest: Manifest, rows: np.ndarray, note: str) -> Manifest:
    if len(rows) == len(manifest):
        return manifest
    return manifest.take(rows).with_notes(note.format(f"{len(rows):,}", f"{len(manifest):,}"))
