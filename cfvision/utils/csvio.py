"""The one reader and writer of delimited text, for files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from cfvision.errors import UserError, choose, fold, some
from cfvision.utils.files import atomic, read_text

MAX_BYTES = 2 * 1024**3
SEPARATORS = ",;\t|"
HEADER_SEARCH_ROWS = 50
# What a spreadsheet would run as a formula. Plain signed numbers are safe.
FORMULA = r"'*(?![+-][\d.]+(?:[eE][+-]?\d+)?$)[=+\-@\t\r]"


def read_table(path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()) -> pd.DataFrame:
    """Read a CSV as stripped text, indexed by line number.

    The header is the first row that holds every required column, under any common separator. Required and optional
    columns match in any letter case and take the caller's spelling. Titles above the header, empty rows and repeats
    of the header are dropped. An empty cell is `""`; `None` and `NA` stay words.
    """
    return parse_table(read_labels_text(path), path, required, optional)


def parse_table(text: str, path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()) -> pd.DataFrame:
    """`read_table` for text that was read from `path` and mended first."""
    separator, header_line, header = _find_header(text, required, path)
    lines, rows = [], []
    for line, cells in _rows(text, separator, path):
        if line <= header_line or not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(f"{path}, line {line}: {len(cells)} cells under a header of {len(header)} columns.")
        lines.append(line)
        rows.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
    spelling = {fold(name): name for name in (*optional, *required)}
    names = [spelling.get(fold(name), name) for name in header]
    if repeated := sorted({name for name in names if name in spelling.values() and names.count(name) > 1}):
        raise UserError(f"{path} has more than one column named {some(repeated)}. Rename or remove one.")
    frame = pd.DataFrame(rows, index=pd.Index(lines, name="line"), columns=names, dtype=object)
    frame = frame.loc[:, (frame.columns != "") & ~frame.columns.duplicated()]
    if "'" in text:
        frame = frame.replace(f"^'(?={FORMULA})", "", regex=True)
    return frame


def read_labels_text(path: Path) -> str:
    """Read a file of labels, refusing one that is too large or is a failed download's web page."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 1024**3} GiB for a table.")
    text = read_text(path)
    if re.match(r"\s*<(!doctype|html)", text[:200], re.IGNORECASE):
        raise UserError(f"{path} is a web page, as a download over its quota leaves behind. Download it again.")
    return text


def read_numbers(column: pd.Series, path: Path | str) -> pd.Series:
    """Parse a text column as floats, with a decimal point or comma. Empty cells become NaN."""
    ambiguous = column.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}")
    if ambiguous.any() and not (column.str.contains(",") & ~ambiguous).any():
        line = ambiguous.idxmax()
        raise UserError(
            f"{path}, line {line}: the comma in {column[line]!r} may mark thousands or decimals. Use a point."
        )
    numbers = pd.to_numeric(column.str.replace(",", ".").replace("", "nan"), errors="coerce").astype(float)
    bad = numbers.isna() & ~column.str.lower().isin(["", "nan", "na", "n/a", "null"])
    if bad.any():
        line = bad.idxmax()
        raise UserError(f"{path}, line {line}: {column.name} is {column[line]!r}, where a number was expected.")
    return numbers


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV atomically."""
    with atomic(path) as partial:
        partial.write_text(table_text(frame), encoding="utf-8")


def table_text(frame: pd.DataFrame) -> str:
    """Render a CSV. Text that a spreadsheet would run gets a leading apostrophe, which `read_table` removes."""
    guarded = frame.replace(f"^(?={FORMULA})", "'", regex=True)
    return str(guarded.to_csv(index=False, lineterminator="\n"))


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}. Look for an unclosed quotation mark.") from None


def _find_header(text: str, required: Sequence[str], path: Path) -> tuple[str, int, list[str]]:
    """Pick the row with the most required names; among equals the widest, then the first."""
    wanted = {fold(name) for name in required}
    start = text[:100_000]
    candidates = [
        (len(wanted & set(map(fold, cells))), len(cells) if wanted else sum(map(bool, cells)), -line, separator, cells)
        for separator in SEPARATORS
        for line, cells in islice(_rows(start, separator, path), HEADER_SEARCH_ROWS)
        if any(cells)
    ]
    if not candidates:
        raise UserError(f"{path} is empty.")
    *_, line, separator, header = max(candidates, key=lambda candidate: candidate[:3])
    for name in required:
        try:
            choose(name, filter(None, header), "column")
        except UserError:
            found = some(filter(None, header), 40)
            raise UserError(
                f"{path} needs the columns {some(required, 10)}, and lacks {name!r}. It has: {found}."
            ) from None
    return separator, -line, header
