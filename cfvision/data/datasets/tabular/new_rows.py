"""New rows for a run that was trained on a table, encoded as its training rows were."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from cfvision.config.settings import build
from cfvision.data.datasets.tabular.encoding import Features, encode, surprises
from cfvision.data.datasets.tabular.table import TabularDataSet
from cfvision.data.manifest import Schema
from cfvision.errors import UserError, some
from cfvision.utils.numbers import Origin, joint_mark
from cfvision.utils.tables import as_text
from cfvision.utils.terminal import log
from cfvision.utils.vocabulary import null_labels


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
        columns, names = self.schema.group_columns, self.schema.groups
        cells = self.dataset.derive(self.table, columns, self.where)[columns]
        find, groups = cache(self.schema.find_group), []
        for line, *values in cells.itertuples(name=None):
            if (group := find(tuple(values))) < 0 and not null_labels(values):
                raise UserError(
                    f"{self.where}, line {line}: {', '.join(columns)} is {some(map(repr, values), len(values))}, "
                    f"and this method needs one of the groups {some(names, 10)}."
                )
            groups.append(names[group] if group >= 0 else "")
        return groups
