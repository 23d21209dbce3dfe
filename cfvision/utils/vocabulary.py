"""Labels as people write them: which spellings are one label, which mean that there is none, and their order."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from shlex import quote

from cfvision.errors import UserError, some

MAX_GROUPS = 256
MAX_CLASSES = 1000
MOST_FRACTIONAL_CLASSES = 10  # Half-star ratings pass as classes; more fractions than this are measurements.
MISSING = -1
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,\d{1,2}|0,\d+|\d+,\d{4,})([eE][+-]\d{1,3})?")
NULL_WORDS = frozenset({"", "?", ".", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"})
"""What R, pandas, spreadsheets and people write for an absent value, in lower case."""
SPREADSHEET_ERROR = re.compile(r"#[A-Z][A-Z/0]+[!?]")
MAY_BE_NULL = re.compile(
    r"n\.a|n/?[dk]|unk|(.*\W)?unknown(\W.*)?|missing|refused"
    r"|un(specified|disclosed|reported|recorded|determined|defined|identified|assigned|labell?ed)"
    r"|not (known|stated|specified|reported|recorded|given|provided|available|disclosed|collected|applicable)"
    r"|no (answer|data|label|response)|do(n.?t| not) know|(prefers? not|declined?) to \w+|declined"
    r"|--+|[–—]|\\n|\((blank|null|none|missing)\)|unable to \w+|patient (declined|refused).*"
)
"""The `label_key`s that some files use for an absent value, and others for a label."""
_MONTH = "(jan|feb|mar|mär|mrz|apr|may|mai|jun|jul|aug|sep|oct|okt|nov|dec|dez)[a-z]*"
_NUMERIC_DATE = r"(19|20)\d\d[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d"
DATE = re.compile(rf"(?i)({_NUMERIC_DATE})([ t][\d:]+)?|\d\d?[-. ]+{_MONTH}(-\d+)?|{_MONTH}[- ]\d\d")
POSITIVE_OF = {"0": "1", "-1": "1", "no": "yes", "n": "y", "negative": "positive", "<=50k": ">50k"}


def split_names(names: list[str] | str | None) -> list[str]:
    """A setting's names, which may be a list or one text with commas."""
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names or []


def label_key(label: str, loose: bool = False) -> str:
    """What spellings of a label share: `East Asian` and `east_asian`, `1`, `1.0` and `TRUE`, or `>50K` and `>50K.`.

    Codes that differ only as numbers are written, such as `01` and `1` or `1.1` and `1.10`, differ unless `loose`.
    """
    text = "".join(filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", label).casefold().split())))
    text = {"true": "1", "false": "0"}.get(text, text)
    if not NUMBER.fullmatch(text):
        return text.replace("_", " ").rstrip(". ") or text
    text = text.replace(",", ".").removeprefix("+")
    if loose or "e" in text:
        text = format(Decimal(text), "f")
        text = text.rstrip("0") if "." in text else text
    return re.sub(r"\.0*$", "", text) or "0"


def spell(value: object) -> str:
    """Write a label plainly: `1.0` and ` 1` become `1`, and `TRUE` becomes `True`."""
    text = str(value).strip()
    if text.casefold() in ("true", "false"):
        return text.capitalize()
    return re.sub(r"^([+-]?\d+)(\.0+|,00?)$", r"\1", text)


def as_number(label: str) -> Decimal | None:
    """The number that a label spells, if any. True is 1."""
    key = label_key(label)
    return Decimal(key) if NUMBER.fullmatch(key) and "," not in key else None


def is_fraction(label: str) -> bool:
    """Whether a label is a number with a fractional part."""
    number = as_number(label)
    return number is not None and number != number.to_integral_value()


def natural_order(label: str) -> tuple[object, ...]:
    """Sort numbers by value, then text with its digits read as numbers: `3-9` comes before `10-19`."""
    if (number := as_number(label)) is not None:
        return 0, number, label
    parts = re.split(r"(\d+)", label_key(label))
    return 1, [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], label


class Vocabulary:
    """Labels in order. One is found by its exact spelling, or else by a looser one that fits no other."""

    SPELLINGS: tuple[Callable[[str], str], ...] = (
        str,
        spell,
        str.casefold,
        label_key,
        lambda label: label_key(label, loose=True),
    )

    def __init__(self, names: Iterable[str]) -> None:
        self.names = list(names)
        self._codes: list[dict[str, int]] = [{} for _ in self.SPELLINGS]
        for spelling, codes in zip(self.SPELLINGS, self._codes, strict=True):
            for code, key in enumerate(map(spelling, self.names)):
                codes[key] = MISSING if key in codes else code

    def find(self, value: object) -> int:
        """The code of a label, or MISSING."""
        text = str(value).strip()
        for spelling, codes in zip(self.SPELLINGS, self._codes, strict=True):
            if (key := spelling(text)) in codes:
                return codes[key]
        return MISSING


def gather_labels(columns: Sequence[Mapping[str, int]], notes: list[str]) -> Vocabulary:
    """The labels in natural order, each under its commonest spelling in the first column that has it.

    Args:
        columns: For each column, how often each spelling occurs.
        notes: Receives a remark on spellings that were merged, and on similar codes that were not.
    """
    spellings: dict[str, list[str]] = {}
    for counts in columns:
        earlier = Vocabulary(labels[0] for labels in spellings.values())
        for label in sorted(counts, key=lambda label: (-counts[label], label)):
            name = label if (code := earlier.find(label)) == MISSING else earlier.names[code]
            if label not in (known := spellings.setdefault(label_key(name), [])):
                known.append(label)
    if merged := [" = ".join(labels) for labels in spellings.values() if len(labels) > 1]:
        notes.append(f"Read as one label each: {some(merged)}.")
    names = sorted((labels[0] for labels in spellings.values()), key=natural_order)
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(label_key(name, loose=True), []).append(name)
    if apart := [" and ".join(labels) for labels in alike.values() if len(labels) > 1]:
        notes.append(f"Read as different codes: {some(apart)}. Spell them alike if they are one.")
    return Vocabulary(names)


def null_labels(labels: Collection[str], missing: Collection[str] | None = None) -> set[str]:
    """Which of a column's distinct cells mean that there is no value.

    Some null words are labels in the right company: `None` among words, `NA` among codes such as `EU`, `-` beside `+`.

    Args:
        labels: The cells.
        missing: The user's own null words. If given, `NA` and `None` are null only where they are listed.
    """
    nulls = {label for label in labels if label.casefold() in NULL_WORDS}
    others = [label for label in labels if label not in nulls]
    words = {"-"} if "+" in others else set()
    if missing is not None:
        listed = Vocabulary(dict.fromkeys(map(label_key, missing)))
        nulls = {label for label in nulls if label.casefold() not in ("na", "none")}
        return (nulls - words) | {label for label in labels if listed.find(label) != MISSING}
    if not all(map(is_code, others)):
        abbreviated = any(re.fullmatch("[A-Z]{2}", label) for label in others)
        words |= {label for label in nulls if label.casefold() == "none" or (abbreviated and label.casefold() == "na")}
    return nulls - words


def unknown_groups(labels: Collection[str], column: str, missing: Collection[str] | None, option: str) -> set[str]:
    """`null_labels` for a column of groups, where a wrong guess would hide a group or invent one.

    `NA` among words and the `doubtful_labels` are refused, unless the setting `missing`, named `option`, settles them.
    """
    nulls = null_labels(labels, missing)
    others = [label for label in labels if label not in nulls]
    require_no_errors(others, column)
    doubtful = [label for label in nulls if label.casefold() == "na" and not all(map(is_code, others))]
    if missing is None and (doubtful := doubtful + doubtful_labels(others)):
        raise UserError(
            f"In the column {column}, {some(map(repr, doubtful))} may be a group, or mean that the group is unknown. "
            f"Pass {option}={quote(','.join(doubtful))} for unknown, or {option}='' for a group."
        )
    return nulls


def doubtful_labels(labels: Collection[str]) -> list[str]:
    """Those that may stand for no value: words such as `Unknown`, and codes such as -1 or 999 beside the others."""
    numbers = {spell(label): number for label in labels if (number := as_number(label)) is not None}
    marks = [label for label in numbers if re.fullmatch(r"-1|-100|-9+|99+|255", label)]
    codes = [number for label, number in numbers.items() if label not in marks]
    if len(set(codes)) < 2 or min(codes) < 0:
        marks = []
    doubtful = [label for label in marks if not 0 < numbers[label] <= 5 * max(codes)]
    return doubtful + sorted(label for label in labels if MAY_BE_NULL.fullmatch(label_key(label)))


def is_code(label: str) -> bool:
    """Whether a label is a number, a truth value, yes or no."""
    return as_number(label) is not None or label.casefold() in ("yes", "no")


def require_no_errors(labels: Collection[str], column: str) -> None:
    """Refuse what a spreadsheet shows for a formula that failed, or for a range that it took for a date."""
    if errors := sorted(filter(SPREADSHEET_ERROR.fullmatch, labels)):
        raise UserError(f"The column {column} holds {some(errors)}, a spreadsheet's error. Mend or empty those cells.")
    dates = sorted(filter(DATE.fullmatch, labels))
    if dates and (ranges := [label for label in labels if re.search(r"\d", label) and not DATE.fullmatch(label)]):
        raise UserError(
            f"The column {column} holds the date {dates[0]} beside {some(ranges, 3)}. A spreadsheet makes dates of "
            "ranges such as 10-20. Format the column as text, and type those labels again."
        )


def require_distinct_letters(labels: Collection[str], option: str) -> None:
    """Refuse the classes `a` and `A`, which may be two letters or two spellings. `option` lists the classes."""
    if twins := sorted(label for label in labels if len(label) == 1 and label.isupper() and label.lower() in labels):
        raise UserError(
            f"The targets {twins[0]!r} and {twins[0].lower()!r} may be one class or two. "
            f"Spell them alike, or list every class in {option}."
        )


def usual_positive(classes: Sequence[str]) -> int | None:
    """Which of two classes is the positive one, if their names say so, as 0 and 1 or no and yes do."""
    keys = [label_key(name) for name in classes]
    return next((at for at in (1, 0) if len(keys) == 2 and POSITIVE_OF.get(keys[1 - at]) == keys[at]), None)
