"""A user's own images, with their labels in a table, in parquet shards or in the folders' names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from cfvision.data.dataset import Names, Samples
from cfvision.data.datasets.listed import ListedDataSet
from cfvision.data.inputs.sources import Files
from cfvision.data.manifest import Role, Schema
from cfvision.data.pairs.edits import Edits, changeable_columns
from cfvision.data.reading.listing import Layout, Listing, label_files
from cfvision.data.reading.people import find_people
from cfvision.data.reading.splits import Draw
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.vocabulary import MOST_FRACTIONAL_CLASSES, NULL_WORDS, is_fraction, split_names

TWIN_COLUMNS: dict[Role, str] = {"cf": "edited", "g": "g_edited", "noop": "noop_edited"}
RESERVED = ("id", "split", "edited_group", *TWIN_COLUMNS.values())


@dataclass(kw_only=True)
class Custom(ListedDataSet):
    """A table with a column of images, the target and the group; or images in a folder for each class and group.

    Optional columns: `id`; the split; the person; `edited`, a twin with the sensitive attribute changed, and
    `edited_group`, that attribute's new value; `g_edited` and `noop_edited`.

    Attributes:
        image: The column of images. By default, the one that can be meant.
        folder: The folder, or folders, that hold them. By default, they are looked for around the table.
        suffix: What to add to their names, such as `.jpg`.
        pattern: Where each name stands in its file's: `img_{}.png`, or `{:06d}.jpg` for six digits.
        white: The level of white in grey images of more than 8 bits, such as 4095.
        blank_target: The class of a row whose target is empty.
        edited_attribute: The column that `edited` changes. It is needed where several could be meant.
    """

    image: str | None = None
    folder: Names = None
    suffix: str = ""
    pattern: str | None = None
    white: PositiveInt | None = None
    blank_target: str | None = None
    edited_attribute: str | None = None

    looks_for_people = True
    not_decisive = ("image", "folder", "suffix", "pattern", "edited_attribute")  # The fingerprint shows their effect.

    def settled(self, schema: Schema) -> "Custom":
        return replace(self, split="none", image=self.image or schema.image_column)

    def read(self, root: Path | None, run_seed: int) -> Samples:
        wanted = [self.target, *([] if self.inject else self.group_columns)]
        if reserved := [name for name in wanted if fold(name) in ("image", *RESERVED)]:
            raise UserError(f"The column {some(reserved)} cannot be the target or a group.")
        listing = self._listing(root, wanted)
        table, labels = self.with_labels(listing.table, wanted, listing.origin)
        if self.blank_target is not None:
            table[labels[0]] = table[labels[0]].mask(table[labels[0]] == "", self.blank_target)
        if isinstance(listing.images, Files):
            paths = pd.Series(listing.images.paths, table.index).map(os.path.normpath)
            if len(repeated := listing.names[paths.duplicated()]):
                raise UserError(f"{root} lists these images more than once: {some(repeated)}.")
        ids = table["id"].where(table["id"] != "", listing.names) if "id" in table else listing.names
        split, _, source = self.given_splits(table.drop(columns=labels), listing.split, root)
        reading = {"images": listing.about, "splits": source}
        persons, doubts = self.person_columns(table, labels)
        people = find_people(table[persons], ids, split, root)
        if persons:
            reading["people"] = f"the column {' with '.join(persons)}"
        table = table.assign(id=ids, split=split)
        edits = [
            self._edits(table, role, listing, persons, root) for role, name in TWIN_COLUMNS.items() if name in table
        ]
        by_folders = listing.column is None and wanted == ["target", "group"]
        return Samples(
            table.drop(columns=["edited_group", *TWIN_COLUMNS.values()], errors="ignore"),
            listing.images,
            edits=[edit for edit in edits if edit.ids],
            notes=("the first level of folders is the class, and the second the group",) if by_folders else (),
            where=str(root),
            people=people,
            draw=Draw(self.seed),
            reading=reading,
            decided={"image_column": listing.column},
            doubts=doubts,
            unread=listing.unread if root and root.is_dir() else (),
        )

    def encode_target(self, column: pd.Series, order: Sequence[str], notes: list[str]) -> tuple[np.ndarray, list[str]]:
        """Refuse measurements, which would each become a class."""
        codes, classes = super().encode_target(column, order, notes)
        if len(fractions := list(filter(is_fraction, classes))) > MOST_FRACTIONAL_CLASSES:
            raise UserError(
                f"The target {column.name} holds measurements ({some(fractions, 3)}), and an image's target must be "
                f"a class. Put them into bands, or write a condition, such as '{column.name}>{fractions[0]}'."
            )
        return codes, classes

    def _listing(self, root: Path | None, wanted: list[str]) -> Listing:
        files = label_files(root, f"the images' names, {self.target} and {', '.join(self.group_columns)}")
        assert root is not None
        layout = Layout(self.image, split_names(self.folder), self.suffix, self.white, self.pattern)
        if files:
            return layout.read(files, root if root.is_dir() else root.parent, self.anchors(wanted), RESERVED)
        listing = layout.read_folders(root)
        usual = {level: name for level, name in (("folder1", "target"), ("folder2", "group")) if name in wanted}
        if "group" in wanted and "folder2" not in listing.table:
            raise UserError(
                f"{root} has one level of folders, which gives the classes and no groups. Put a folder for each group "
                "within each class's, or list the images with their labels in a table."
            )
        return replace(listing, table=listing.table.rename(columns=usual))

    def _edits(self, table: pd.DataFrame, role: Role, listing: Listing, persons: list[str], where: object) -> Edits:
        names = table[TWIN_COLUMNS[role]].str.replace("\\", "/")
        has_twin = ~names.str.casefold().isin(NULL_WORDS).to_numpy()
        paired = table[has_twin]
        files = Files(list(map(Path.joinpath, listing.folders[has_twin], names[has_twin])), self.white)
        if role != "cf" or paired.empty:
            return Edits(role, None, list(paired["id"]), files)
        for line, twin, row in zip(paired.index, files.paths, np.flatnonzero(has_twin).tolist(), strict=True):
            if os.path.normpath(twin) == os.path.normpath(listing.images.name(row)):
                raise UserError(f"{where}, line {line}: `edited` is the image itself. Leave it empty for no twin.")
        values = paired["edited_group"] if "edited_group" in table else pd.Series("", paired.index)
        labels = table.drop(columns=[*RESERVED, *persons], errors="ignore")
        return Edits(role, self._changed_column(labels, values, where), list(paired["id"]), files, list(values))

    def _changed_column(self, labels: pd.DataFrame, values: pd.Series, where: object) -> str | None:
        if self.edited_attribute:
            return choose(self.edited_attribute, labels, "column")
        if self.inject:
            return None
        first = choose(self.group_columns[0], labels, "column")
        found = changeable_columns(labels, choose(self.target, labels, "column"), values)
        if found in ([], [first]) or first == "group":
            return first
        raise UserError(
            f"{where} does not say which attribute its `edited` images change: they fit {some(found)}, and the group "
            f"is {first}. Name the column, as in --data.edited_attribute {found[0]}."
        )
