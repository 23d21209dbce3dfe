"""Labels as people write them: which spellings are one label, and in what order labels stand."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

MAX_GROUPS = 256
MAX_CLASSES = 1000
MOST_FRACTIONAL_CLASSES = 10  # Half-star ratings pass as classes; more fractions than this are measurements.
MISSING = -1
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,\d{1,2}|0,\d+|\d+,\d{4,})([eE][+-]\d{1,3})?")
NULL_WORDS = {"na", "nan", "n/a", "#n/a", "<na>", "null", "none"}


def spell(value: object) -> str:
    """Write a label plainly: `1.0` and ` 1` become `1`, and `TRUE` becomes `True`."""
    text = str(value).strip()
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    return re.sub(r"^([+-]?\d+)(\.0+|,00?)$", r"\1", text)


def identity(label: str) -> Decimal | str:
    """What all spellings of a label share: its number (True is 1), or its bare words in lower case."""
    text = "".join(filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", label).casefold().split())))
    text = {"true": "1", "false": "0"}.get(text, text)
    if NUMBER.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return text.replace("_", " ").rstrip(". ") or text


def natural_order(label: str) -> tuple[object, ...]:
    """Sort numbers by value, then text with its digits read as numbers: `3-9` comes before `10-19`."""
    key = identity(label)
    if isinstance(key, Decimal):
        return 0, key
    return 1, [Decimal(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", key))]


def is_fraction(label: str) -> bool:
    """Whether a label is a number with a fractional part."""
    key = identity(label)
    return isinstance(key, Decimal) and key != key.to_integral_value()


class Vocabulary:
    """Labels in order. One is found by its exact spelling, or else by what it means."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._codes: dict[object, int] = {identity(name): code for code, name in enumerate(self.names)}
        self._exact = {name: code for code, name in enumerate(self.names)}

    def find(self, value: object) -> int:
        """The code of a label, or MISSING."""
        if (text := str(value).strip()) in self._exact:
            return self._exact[text]
        return self._exact.get(spell(value), self._codes.get(identity(spell(value)), MISSING))
