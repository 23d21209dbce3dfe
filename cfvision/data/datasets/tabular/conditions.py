"""Columns of 0 and 1 that are written as conditions, such as `age>=25` or `race=Asian|Other`."""

import operator
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfvision.data.datasets.tabular.cells import categories, category, numbers
from cfvision.errors import UserError, choose

ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Condition:
    """A column, a relation and a value. `=` and `!=` take values joined by `|`, and `~` means "contains"."""

    column: str
    relation: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition | None":
        """The condition that a name spells, if it spells one."""
        match = re.fullmatch(r"\s*(.+?)\s*(>=|<=|!=|==|[><=~])\s*(.+?)\s*", text)
        return cls(match[1], match[2].replace("==", "="), match[3]) if match else None

    def check(self, cells: pd.Series) -> None:
        """Refuse a value that no row has, since it is probably mistyped."""
        if self.relation in ("=", "!="):
            known = sorted(categories(cells).unique())
            for value in self._values:
                if value not in known:
                    raise UserError(f"Write {value!r} as {choose(value, known, f'value of {self.column}')!r}.")

    def __call__(self, cells: pd.Series, where: object) -> pd.Series:
        """`1` where it holds, `0` where it does not, and an empty cell where that is unknown."""
        if self.relation in ORDERINGS:
            try:
                bound = float(self.value)
            except ValueError:
                raise UserError(f"{self.column}{self.relation} needs a number after it, not {self.value!r}.") from None
            values = numbers(cells, where)
            holds, unknown = ORDERINGS[self.relation](values, bound), np.isnan(values)
        else:
            keys = categories(cells)
            unknown = (keys == "").to_numpy()
            if self.relation == "~":
                holds = keys.str.contains(self.value.casefold(), regex=False)
            else:
                holds = keys.isin(self._values) == (self.relation == "=")
        return pd.Series(np.where(unknown, "", np.where(holds, "1", "0")), cells.index, object)

    @property
    def _values(self) -> list[str]:
        return [category(value) for value in self.value.split("|")]
