"""Columns of 0 and 1 that are written as conditions, such as `age>=25` or `race=Asian|Other`."""

import math
import operator
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfvision.data.reading.columns import categories, is_missing, numbers
from cfvision.errors import UserError, choose, words_of
from cfvision.utils.numbers import is_number
from cfvision.utils.vocabulary import MISSING, Vocabulary, label_key

ORDERINGS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
SPAN = re.compile(r"(?P<mark>[<>]=?|[≤≥])?\s*(?P<low>\d+(?:\.\d+)?)\s*(?:(?:-|–|to)\s*(?P<high>\d+))?\s*(?P<rest>\D*)")
MARKS = {
    r"(under|below|less than|younger than) (.*)": r"<\2",
    r"(over|above|more than|older than) (.*)": r">\2",
    r"(.*) (and|or) (under|below|less|younger)": r"<=\1",
    r"(.*) (and|or) (over|above|more|older|up)": r">=\1",
    r"([1-9])0'?s": r"\g<1>0-\g<1>9",
}
"""Spans in words, and the same with marks."""
INTERVAL = re.compile(r"([\[(])(\d+(?:\.\d+)?)(?: ?[-–] ?|, ?)(\d+(?:\.\d+)?)([\])])")
YEARS = {"y": 1, "yr": 1, "year": 1, "yo": 1, "years old": 1}
PARTS_OF_A_YEAR = {"m": 12, "mo": 12, "month": 12, "w": 365.25 / 7, "wk": 365.25 / 7, "week": 365.25 / 7}
PARTS_OF_A_YEAR |= {"d": 365.25, "day": 365.25}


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
                if Vocabulary(known).find(value) == MISSING:
                    raise UserError(f"Write {value!r} as {choose(value, known, f'value of {self.column}')!r}.")

    def __call__(self, cells: pd.Series, where: object, missing: Collection[str] | None = None) -> pd.Series:
        """`1` where it holds, `0` where it does not, and an empty cell where that is unknown."""
        unknown = is_missing(cells, missing).to_numpy()
        if self.relation in ORDERINGS:
            try:
                bound = float(self.value)
            except ValueError:
                raise UserError(f"{self.column}{self.relation} needs a number after it, not {self.value!r}.") from None
            values = self._numbers(cells if cells.dtype.kind == "f" else cells.mask(unknown, ""), bound, where)
            holds, unknown = ORDERINGS[self.relation](values, bound), np.isnan(values)
        else:
            keys = categories(cells)
            if self.relation == "~":
                holds = keys.str.contains(label_key(self.value), regex=False)
            else:
                known = Vocabulary(keys.unique())
                named = keys.isin([known.names[at] for at in map(known.find, self._values) if at != MISSING]).to_numpy()
                holds, unknown = named == (self.relation == "="), unknown & ~named
        return pd.Series(np.where(unknown, "", np.where(holds, "1", "0")), cells.index, object)

    def _numbers(self, cells: pd.Series, bound: float, where: object) -> np.ndarray:
        """The cells as numbers. An age such as `060M` is in years, and a span such as `90+` lies on one side."""
        words = [] if cells.dtype.kind == "f" else [cell for cell in cells.unique() if not is_number(cell)]
        of_ages = "age" in words_of(self.column) or any(re.search(r"(?i)\d ?y", cell) for cell in words)
        compare, spans = ORDERINGS[self.relation], {}
        for cell in words:
            if span := _span(cell, YEARS | PARTS_OF_A_YEAR if of_ages else {}):
                if compare(span[0], bound) != compare(span[1], bound):
                    raise UserError(
                        f"{where}, line {(cells == cell).idxmax()}: {self.column} is {cell!r}, which lies on both "
                        f"sides of {self.value}. Choose a bound between two spans."
                    )
                spans[cell] = span[0]
        known, remedy = cells.map(spans).to_numpy(float), f", list the values that count as in '{self.column}=A|B',"
        rest = numbers(cells.mask(~np.isnan(known), "") if spans else cells, where, remedy)
        return np.where(np.isnan(known), rest, known)

    @property
    def _values(self) -> list[str]:
        return [label_key(value) for value in self.value.split("|")]


def _span(cell: str, units: Mapping[str, float]) -> tuple[float, float] | None:
    """The least and greatest value that `58 years`, `20-29`, `[20-30)` or `90+` stands for, given a year's units."""
    if interval := INTERVAL.fullmatch(cell):  # A round bracket leaves out its end.
        low, high = float(interval[2]), float(interval[3])
        least = math.nextafter(low, high) if interval[1] == "(" else low
        return least, math.nextafter(high, low) if interval[4] == ")" else high
    text = cell.casefold()
    for words, marked in MARKS.items():
        text = re.sub(f"^{words}$", marked, text)
    if not (match := SPAN.fullmatch(text)):
        return None
    unit = match["rest"].replace("+", "").strip(" .")
    per_year = units.get(unit) or units.get(unit.removesuffix("s")) if unit else 1
    if not per_year:
        return None
    low, high = float(match["low"]) / per_year, float(match["high"] or match["low"]) / per_year
    mark = ">=" if "+" in match["rest"] else match["mark"] or ""
    if mark.startswith((">", "≥")):
        return math.nextafter(low, math.inf) if mark == ">" else low, math.inf
    if mark:
        return -math.inf, math.nextafter(high, -math.inf) if mark == "<" else high
    return low, high
