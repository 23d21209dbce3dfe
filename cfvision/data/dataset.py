"""What every data set shares: its settings, and the way from its files to a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt, PositiveInt

from cfvision.config.presets import Settings
from cfvision.data.decisions.attach import attach_decisions
from cfvision.data.decisions.decision_maker import DecisionMaker
from cfvision.data.inject import Injection, inject
from cfvision.data.labels import encode_groups, encode_target
from cfvision.data.manifest import Manifest, Schema
from cfvision.data.pairs.edits import Edits, attach
from cfvision.data.region import Ellipse
from cfvision.data.sources import Files, Source
from cfvision.data.splits import subsample
from cfvision.errors import UserError, choose, some

FACE_EDITOR: Settings = {"typical": 4.0, "change_weight": 0.4}
"""Groups overlap in photographs of faces, so an edit has to go further there before it reads as the other group."""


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
    """

    table: pd.DataFrame
    inputs: Source
    orders: Mapping[str, Sequence[str]] = field(default_factory=dict)
    edits: Sequence[Edits] = ()
    notes: tuple[str, ...] = ()
    where: str = ""
    face: Ellipse | None = None


@dataclass(kw_only=True)
class DataSet(ABC):
    """A source of manifests. Its fields are the `data.*` settings.

    Attributes:
        name: The name in tables and pair folders.
        target: The column to predict.
        group: The column, or columns, whose values are the groups.
        subsample: Keep this many samples in all, or for each split named.
        seed: Draws the subsample and any split that the data set lacks. It does not follow the run's seed.
        skip_missing: Leave out the samples and twins without a file or, in a table, without a target or group.
        inject: Replace the groups by an injected attribute with exact counterfactuals, as in CIFAR-10B.
        decision_maker: The person to whom a model may defer: recorded decisions, or a simulation.
    """

    name: str
    target: str
    group: list[str] | str
    subsample: PositiveInt | dict[Literal["train", "val", "test"], PositiveInt] | None = None
    seed: NonNegativeInt = 0
    skip_missing: bool = False
    inject: Injection | None = None
    decision_maker: DecisionMaker | None = None

    terms: ClassVar[str] = ""
    editor: ClassVar[Settings] = {}
    """Its own defaults for `cfvision fit-editor`."""
    side_information: ClassVar[tuple[str, ...] | None] = None
    """What the data set's usual simulated decision-maker also sees; None if it has none."""

    @abstractmethod
    def read(self, root: Path | None, run_seed: int) -> Samples:
        """Read the labels, without opening any image."""

    def manifest(self, root: Path | None, run_seed: int) -> Manifest:
        """Read the data set and apply the settings."""
        samples = self.read(root, run_seed)
        manifest = self._encode(samples)
        for edits in samples.edits:
            if not edits.conflict(manifest):
                manifest = attach(manifest, edits)
        if self.skip_missing and isinstance(manifest.inputs, Files):
            manifest = _skip_missing(manifest, manifest.inputs)
        if self.subsample:
            sizes = (
                self.subsample if isinstance(self.subsample, int) else {str(k): n for k, n in self.subsample.items()}
            )
            manifest = _keep(manifest, subsample(manifest.frame, sizes, self.seed), "a subsample of {} of {}")
        manifest = self.fit_inputs(manifest, samples)
        if self.inject:
            manifest = inject(manifest, self.inject, run_seed)
        if self.decision_maker:
            manifest = attach_decisions(manifest, self.decision_maker, self.side_information, self.seed)
        return manifest

    @property
    def group_columns(self) -> list[str]:
        """The group's columns, as the user wrote them."""
        return [name.strip() for name in self.group.split(",")] if isinstance(self.group, str) else self.group

    def encode_target(self, column: pd.Series, ids: pd.Series, order: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """The target of each row, and the classes."""
        return encode_target(column, ids, order)

    def fit_inputs(self, manifest: Manifest, samples: Samples) -> Manifest:
        """Fit any preprocessing, on the training rows that the subsample has left."""
        return manifest

    def _encode(self, samples: Samples) -> Manifest:
        table = samples.table.reset_index(drop=True)
        if table.empty:
            raise UserError(f"The label files of {self.name} list no samples.")
        if len(repeated := table["id"][table["id"].duplicated()]):
            raise UserError(f"{self.name} lists these samples more than once: {some(repeated)}.")
        attributes = table.drop(columns=["id", "split"])
        target = choose(self.target, attributes, "column")
        target_codes, classes = self.encode_target(table[target], table["id"], samples.orders.get(target, ()))
        frame = table[["id", "split"]].assign(target=target_codes, group=0)
        if self.inject:
            schema = Schema(target, classes, [], [])
        else:
            columns = list(dict.fromkeys(choose(name, attributes, "column") for name in self.group_columns))
            if target in columns or not columns:
                raise UserError(f"The group needs at least one column, and cannot include the target, {target}.")
            frame["group"], group_values = encode_groups(table[columns], table["id"], samples.orders)
            schema = Schema(target, classes, columns, group_values)
        manifest = Manifest(self.name, frame, attributes, samples.inputs, schema, notes=samples.notes, terms=self.terms)
        return manifest if self.inject else replace(manifest, face=samples.face, editor=self.editor)


def locate(root: Path | None, folders: Sequence[str], holds: Callable[[Path], object], what: str, where: str) -> Path:
    """Find a data set's folder: `root` itself, or one of `folders` below it in any letter case.

    Args:
        root: The user's `--root`.
        folders: The usual names of the data set's folder.
        holds: Whether a folder is the data set.
        what: The data set and the file that marks it, for the message.
        where: Where to get it, for the message.
    """
    if root is None:
        raise UserError(f"No folder was given for {what}. Pass --root or set CFVISION_DATA. {where}")
    levels = [[root]]
    for _ in range(2):
        children = (child for parent in levels[-1] if parent.is_dir() for child in sorted(parent.iterdir()))
        levels.append([child for child in children if child.name.lower() in folders])
    for place in (place for level in levels for place in level):
        if place.is_dir() and holds(place):
            return place
    searched = ", ".join(str(place) for place in [root, *(root / name for name in folders)])
    raise UserError(f"Cannot find {what}. Searched {searched}. {where}")


def first_existing(folder: Path, *names: str) -> Path | None:
    """The first of these paths below a folder that exists."""
    return next((folder / name for name in names if (folder / name).exists()), None)


def subset_note(count: int, whole: int) -> tuple[str, ...]:
    """Label a copy of a data set that is smaller than the published one."""
    return (f"subset: {count:,} of the published {whole:,} samples",) if count < whole else ()


def _skip_missing(manifest: Manifest, images: Files) -> Manifest:
    """Leave out the samples whose image is absent, and the twins whose file is."""
    if not len(present := images.present()):
        raise UserError(f"All {len(images):,} images of {manifest.name} are missing: {some(images.paths)}.")
    manifest = _keep(manifest, present, "the {} of {} samples whose image is present")
    for role, twins in manifest.twins.items():
        if isinstance(twins.edited, Files) and len(kept := twins.edited.present()) < len(twins.rows):
            note = f"the {len(kept):,} of {len(twins.rows):,} {role} twins whose image is present"
            manifest = replace(manifest, twins=manifest.twins | {role: twins.take(kept)}, notes=(*manifest.notes, note))
    return manifest


def _keep(manifest: Manifest, rows: np.ndarray, note: str) -> Manifest:
    if len(rows) == len(manifest):
        return manifest
    return replace(manifest.take(rows), notes=(*manifest.notes, note.format(f"{len(rows):,}", f"{len(manifest):,}")))
