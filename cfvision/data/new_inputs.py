"""The inputs that a user gives to `predict`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.data.conditions import Condition
from cfvision.data.datasets.custom import RESERVED
from cfvision.data.datasets.tabular.new_rows import NewRows
from cfvision.data.images import SUFFIXES, visible_files
from cfvision.data.listing import Layout, Listing
from cfvision.data.manifest import Schema
from cfvision.data.sources import Encoded, Files
from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.tables import is_table
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import split_names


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
        return " & ".join(row) if all(row) else ""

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
