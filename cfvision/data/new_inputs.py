"""The inputs that a user gives to `predict`: image files, tables that list them, arrays, or rows of a table."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from cfvision.config.settings import build
from cfvision.data.datasets.custom import RESERVED
from cfvision.data.datasets.tabular.encoding import encode, surprises
from cfvision.data.datasets.tabular.table import TabularDataSet
from cfvision.data.inputs.images import SUFFIXES, visible_files
from cfvision.data.inputs.sources import Encoded, Features, Files
from cfvision.data.manifest import Schema
from cfvision.data.reading.conditions import Condition
from cfvision.data.reading.listing import Layout, Listing
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.numbers import Origin, joint_mark
from cfvision.utils.tables import as_text, is_table
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import null_labels, split_names

Images: TypeAlias = "str | PathLike[str] | Image.Image | np.ndarray | Tensor | Iterable[Images]"
CHANNELS_FIRST, CHANNELS_LAST = (1, 3), (1, 3, 4)
OVERSHOOT = 1e-3  # Resizing leaves floats this far outside 0 to 1.


@dataclass(frozen=True)
class NewRows:
    """Rows of text, indexed by line, with the data set and schema of the run that they are for."""

    table: pd.DataFrame
    where: object
    dataset: TabularDataSet
    schema: Schema

    @classmethod
    def read(cls, rows: Path | pd.DataFrame, data: Mapping[str, Any], schema: Schema) -> "NewRows":
        """Read a CSV or a data frame with the model's columns, in any order. Others are ignored."""
        dataset: TabularDataSet = build(data, TabularDataSet, "data")
        if isinstance(rows, pd.DataFrame):
            table = as_text(rows).set_axis(range(1, len(rows) + 1))
            where = Origin("The data frame", "." if any(kind.kind == "f" for kind in rows.dtypes) else None)
        else:
            groups = [dataset.source(name) for name in schema.group_columns]
            table, where = dataset.read_file(rows, dataset.anchors([code["name"] for code in schema.inputs]), groups)
        if where.decimal is None or where.separator:  # Typed numbers owe nothing to the run's format.
            settled = dataset.decimal or schema.early_reading
            where = replace(where, decimal=schema.decimal if settled else joint_mark(where.decimal, schema.decimal))
        if table.empty:
            raise UserError(f"{where} has no rows.")
        return cls(dataset.without_nulls(table), where, dataset, schema)

    def features(self) -> Features:
        """The model's inputs. Missing numbers and unknown categories are counted in a warning."""
        table = self.dataset.derive(self.table, [code["name"] for code in self.schema.inputs], self.where)
        for surprise in surprises(table, self.schema.inputs, self.where):
            log.warning(f"{self.where}: {surprise}")
        return encode(table, self.schema.inputs, self.where)

    def groups(self) -> list[str]:
        """Each row's group, by name, or "" where a cell of it has no value."""
        columns = self.schema.group_columns
        return _spelled(self.dataset.derive(self.table, columns, self.where), columns, self.schema)


def read_new_rows(paths: Sequence[Path], data: Mapping[str, Any], schema: Schema) -> NewRows:
    """The one file of rows for a run that was trained on a table."""
    if len(paths) != 1 or paths[0].is_dir() or paths[0].suffix.lower() in SUFFIXES:
        columns = some((code["name"] for code in schema.inputs), 20)
        raise UserError(f"This run was trained on a table. Give it one CSV, with the columns {columns}.")
    return NewRows.read(paths[0], data, schema)


def list_images(
    paths: Sequence[Path], group: str | None, schema: Schema, data: Mapping[str, Any], needs_groups: bool = True
) -> tuple[pd.DataFrame, Encoded]:
    """`image` and `group` for image files, folders of them, and tables that list or hold them; and the images.

    A table is read as the run's own was, with the settings `data`. An image's group is in its table's column `group`,
    or else `group`, or else in the columns that the run trained on. Without `needs_groups`, no column is read for it.
    """
    rows: list[tuple[str, str]] = []
    for path in paths:
        if is_table(path):
            listing = _read_listing(path, schema, data)
            groups = [group or ""] * len(listing.table)
            if needs_groups and (not group or "group" in listing.table):
                groups = _listed_groups(
                    _with_conditions(listing.table, listing.origin, schema, data), path, group, schema
                )
            if isinstance(listing.images, Files):
                rows += zip(listing.images.paths, groups, strict=True)
            elif len(paths) == 1:
                return pd.DataFrame({"image": listing.names.to_numpy(), "group": groups}), listing.images
            else:
                raise UserError(f"{path} holds its own images. Give one such file at a time.")
        elif path.is_dir():
            files = visible_files(path)
            rows += [(str(file), group or "") for file in files if file.suffix.lower() in SUFFIXES]
            if others := [file for file in files if file.suffix.lower() not in SUFFIXES]:
                log.info(f"Left out, as not of a known image type: {some(others)}.")
        else:
            rows.append((str(path), group or ""))
    if not rows:
        raise UserError(f"There are no images in {some(paths)}.")
    if missing := [image for image, _ in rows if not Path(image).is_file()]:
        raise UserError(f"{len(missing):,} of {len(rows):,} images are missing: {some(missing)}.")
    return pd.DataFrame(rows, columns=["image", "group"]), Files([image for image, _ in rows], data.get("white"))


def _with_conditions(table: pd.DataFrame, where: object, schema: Schema, data: Mapping[str, Any]) -> pd.DataFrame:
    """The table with each group column that is a condition on one of its columns, such as `age>=40`."""
    missing = None if data.get("missing") is None else split_names(data["missing"])
    for name in schema.group_columns:
        condition = None if name in table else Condition.parse(name)
        if condition and fold(condition.column) in map(fold, table):
            table = table.assign(**{name: condition(table[choose(condition.column, table, "column")], where, missing)})
    return table


def _listed_groups(table: pd.DataFrame, path: Path, given: str | None, schema: Schema) -> list[str]:
    """Each row's group. Where both the column `group` and the run's own columns give one, they must agree."""
    trained = _spelled(table, schema.group_columns, schema)
    stated = trained if "group" in schema.group_columns and trained else _spelled(table, ["group"], schema)
    if stated and trained:
        for line, first, second in zip(table.index, stated, trained, strict=True):
            if fold(first) != fold(second):
                raise UserError(
                    f"{path}, line {line}: the column group says {first!r}, and the run's own "
                    f"{', '.join(schema.group_columns)} says {second!r}. Remove or rename the one that is not meant."
                )
    if stated:
        return [name or given or "" for name in stated]
    return trained if trained and not given else [given or ""] * len(table)


def _spelled(table: pd.DataFrame, columns: list[str], schema: Schema) -> list[str]:
    """The groups in these columns, if the table has them: as the run spells each, or else as the row does."""
    if not set(columns) <= set(table):
        return []

    @cache
    def name(row: tuple[str, ...]) -> str:
        if len(row) == len(schema.group_columns) and (group := schema.find_group(row)) >= 0:
            return schema.groups[group]
        return "" if null_labels(row) else " & ".join(row)

    return list(map(name, table[columns].itertuples(index=False, name=None)))


def _read_listing(path: Path, schema: Schema, data: Mapping[str, Any]) -> Listing:
    """By the first reading that finds the images: in the run's column or a usual one, nearby or as in training."""
    plain = Layout(white=data.get("white"))
    trained = replace(plain, folders=split_names(data.get("folder")), suffix=data.get("suffix", ""))
    trained = replace(trained, pattern=data.get("pattern"))
    layouts = [replace(base, image=column) for column in (schema.image_column, None) for base in (plain, trained)]
    fallback: Listing | UserError = UserError()
    for layout in layouts:
        try:
            listing = layout.read({path: None}, path.parent, (), ["group", *schema.group_columns, *RESERVED])
        except UserError as error:
            fallback = error if isinstance(fallback, UserError) and not layout.folders else fallback
            continue
        if not isinstance(listing.images, Files) or Path(listing.images.paths[0]).is_file():
            return listing
        fallback = listing
    if isinstance(fallback, UserError):
        raise fallback
    return fallback


def separate_images(images: object) -> list[Image.Image | Path]:
    """Each image by itself, in order: files as their paths, and arrays as 8-bit images."""
    found = _separate(images, "inputs")
    if not found:
        raise UserError("There are no images in the inputs.")
    return found


def _separate(images: Any, name: str) -> list[Image.Image | Path]:
    if isinstance(images, Image.Image):
        return [images]
    if isinstance(images, str | PathLike):
        return [Path(images)]
    if isinstance(images, Tensor):
        images = (images.float() if images.is_floating_point() else images).numpy(force=True)
    if isinstance(images, np.ndarray) and not (images.dtype.kind in "OU" and images.ndim == 1):
        return [Image.fromarray(_levels(image, name)) for image in _channels_last(images, name)]
    if isinstance(images, Iterable) and not isinstance(images, bytes | Mapping | pd.DataFrame | set):
        return [image for at, item in enumerate(images) for image in _separate(item, f"{name}[{at}]")]
    raise UserError(
        f"This run was trained on images, and {name} is of the type {type(images).__name__}. "
        "Give paths, PIL images, arrays or tensors, alone or in a list."
    )


def _channels_last(array: np.ndarray, name: str) -> np.ndarray:
    """A batch of (n, height, width, channels), or of (n, height, width) if it is grey."""
    if array.ndim == 2 and array.size:
        return array[None]
    batch = array[None] if array.ndim == 3 else array
    shaped = batch.ndim == 4 and 0 not in batch.shape[1:]
    first, last = shaped and batch.shape[1] in CHANNELS_FIRST, shaped and batch.shape[3] in CHANNELS_LAST
    if first and last:
        raise UserError(f"{name} has the shape {array.shape}, whose channels could be first or last. Give PIL images.")
    if not first and not last:
        raise UserError(
            f"{name} has the shape {array.shape}. Expected (3, height, width) or (height, width, 3), with 1 in place "
            "of 3 for grey, and with one more axis in front for a batch."
        )
    batch = np.moveaxis(batch, 1, 3) if first else batch
    return batch[..., 0] if batch.shape[3] == 1 else batch


def _levels(image: np.ndarray, name: str) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    if image.dtype.kind != "f":
        raise UserError(f"{name} holds {image.dtype}, whose white is unknown. Give uint8, or floats from 0 to 1.")
    if not -OVERSHOOT <= image.min() <= image.max() <= 1 + OVERSHOOT:
        raise UserError(
            f"{name} holds floats from {image.min():.3g} to {image.max():.3g}; expected 0 to 1. "
            "Leave out any normalisation, which the model does itself, and divide levels up to 255 by 255."
        )
    return (image.astype(np.float32).clip(0, 1) * 255).round().astype(np.uint8)
