"""Numbers as people write them: with a decimal point or comma, thousands marks, and a currency or per cent sign."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cfvision.errors import UserError
from cfvision.utils.vocabulary import NULL_WORDS

DECIMALS = {"point": ".", "comma": ","}
UNITS = re.compile(r"[$€£%]|[^\S\n]")
DOUBTFUL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
"""One mark before three digits, which may mark thousands or decimals."""
_PLAIN = r"[+-]?(?:\d{1,3}(?:T\d{3})+D\d*|\d{1,3}(?:T\d{3}){2,}|(?![1-9]\d{0,2}D\d{3}$)\d*D\d+(?:[eE][+-]?\d+)?)"
PLAIN = {
    decimal: re.compile("^" + _PLAIN.replace("T", f"[{thousands}]").replace("D", f"[{decimal}]") + "$", re.MULTILINE)
    for decimal, thousands in (".,", ",.")
}
"""For each decimal mark, the numbers that make sense with no other."""
BOTH = "".join(PLAIN)
"""In place of a decimal mark, where some numbers show one and some the other."""


@dataclass(frozen=True)
class Origin:
    """Where cells come from, and what their whole file shows. In a message it is the file's name.

    Attributes:
        name: The file, or what stands for it.
        decimal: The decimal mark: `.`, `,`, BOTH or None.
        separator: That of delimited text.
        option: The option that names the decimal mark, if there is one.
        repeated: The names that the file gives to several different columns, of which the first was kept.
    """

    name: str
    decimal: str | None = None
    separator: str | None = None
    option: str | None = None
    repeated: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The decimal mark that these columns of text show: `.`, `,`, BOTH or None."""
    texts = [_bare("\n".join(column.tolist())) for column in columns]
    return "".join(mark for mark, pattern in PLAIN.items() if any(map(pattern.search, texts))) or None


def joint_mark(*marks: str | None) -> str | None:
    """The `decimal_mark` of several tables together."""
    return "".join(mark for mark in PLAIN if any(mark in shown for shown in marks if shown)) or None


def is_number(cell: str) -> bool:
    """Whether a cell is a finite number in either format."""
    return bool(np.isfinite(_parse(cell, ".")))


def read_numbers(column: pd.Series, where: object, remedy: str = "") -> pd.Series:
    """Parse a column of text as floats. An empty cell or a null word becomes NaN.

    A cell such as `1.382` follows the other numbers of its column, or else those of its file, if `where` is an
    `Origin`. Otherwise it is refused, but for a point in a file that shows no mark, and that semicolons or tabs do not
    separate. `remedy` says what to do about a cell that is no number.
    """
    origin = where if isinstance(where, Origin) else Origin(str(where))
    rows, cells = pd.factorize(column.to_numpy(object))
    decimal = decimal_mark([pd.Series(cells, dtype=object)])
    if decimal not in PLAIN:
        decimal = origin.decimal or decimal

    def refuse(at: int, problem: str) -> UserError:
        line = column.index[(rows == at).argmax()]
        return UserError(f"{where}, line {line}: {column.name} is {cells[at]!r}, where {problem}".rstrip())

    if decimal not in PLAIN:
        marks = BOTH if decimal or origin.separator in (";", "\t") else ","
        for at, cell in enumerate(cells):
            if DOUBTFUL.fullmatch(text := _bare(cell)) and text[-4] in marks:
                option = origin.option
                advice = f"Pass {option} point or {option} comma." if option else "Write it with two or four decimals."
                raise refuse(at, f"{text[-4]!r} may mark thousands or decimals. {advice}")
    numbers = np.array([_parse(cell, "," if decimal == "," else ".") for cell in cells], float)
    for at in np.flatnonzero(np.isnan(numbers)).tolist():
        if cells[at].casefold() not in NULL_WORDS:
            raise refuse(at, f"a number was expected. {remedy}")
    return pd.Series(numbers[rows], column.index, name=column.name)


def _bare(text: str) -> str:
    return UNITS.sub("", text).replace("−", "-")


def _parse(cell: str, decimal: str) -> float:
    """A cell's number, or NaN. `decimal` settles a doubtful mark."""
    if decimal == "." and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    text = _bare(cell)
    if not DOUBTFUL.fullmatch(text):
        decimal = next((mark for mark, pattern in PLAIN.items() if pattern.match(text)), "")
    if decimal:
        text = text.replace("," if decimal == "." else ".", "").replace(",", ".")
    try:
        return np.nan if "_" in text else float(text)
    except ValueError:
        return np.nan
