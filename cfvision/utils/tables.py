"""The one reader and writer of tables, for files as people, spreadsheets and libraries save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import pandas as pd

from cfvision.errors import UserError, fold, some
from cfvision.utils.files import atomic
from cfvision.utils.numbers import BOTH, Origin, decimal_mark

MAX_BYTES, MAX_ROWS, MAX_CELLS, MAX_LINE = 2**30, 10_000_000, 50_000_000, 2**24
MAX_WORKBOOK_BYTES = 2**29
SEPARATORS = ",;\t| "
HEADER_SEARCH_ROWS, PARQUET_BATCH = 50, 256
DELIMITED, JSON_LINES, EXCEL, PARQUET = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".xlsx", ".xlsm"), (".parquet", ".pq")
# What a spreadsheet would run as a formula. Plain signed numbers are safe.
FORMULA = r"'*(?![+-][\d.]+(?:[eE][+-]?\d+)?$)[=+\-@\t\r]"
TOTAL = re.compile(r"(?i)((.* |sub)?totals?|sum|summe|gesamt|average|mean|overall):?")
LEAST_SUMMED = 10  # Fewer numbers may add up to another by chance.
Row = tuple[int, list[str]]
"""The line on which a row starts, and its cells."""


class Sheet(NamedTuple):
    """A table as stripped text by line number, and what its file shows of how to read it."""

    rows: pd.DataFrame
    origin: Origin


class MissingColumn(UserError):
    """A file lacks the required column `name`."""

    name = ""


class _Merit(NamedTuple):
    """How much a row looks like the header: the names that it has, its cells, and how early it comes."""

    required: int
    optional: int
    width: int
    minus_line: int


def read_table(path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()) -> pd.DataFrame:
    """The rows of `read_sheet`."""
    return read_sheet(path, required, optional).rows


def read_sheet(
    path: Path,
    required: Sequence[str] = (),
    optional: Sequence[str] = (),
    header: Sequence[str] = (),
    only: bool = False,
    text: str | None = None,
) -> Sheet:
    """Read delimited text or JSON Lines, either of them compressed, Excel or parquet.

    The header is the row that holds the required columns, under any common separator. Titles above it, empty rows and
    repeats of it are dropped. A malformed row is refused. An empty cell is `""`; `None` and `NA` stay words.

    Args:
        path: The file.
        required: Columns that it must have. They match in any letter case, and take the spelling given here.
        optional: Columns that it may have, matched likewise.
        header: The columns of delimited text, should it have no header.
        only: Leave out all other columns, to save memory.
        text: The content of a delimited file, if it has been read and mended already.
    """
    kind = table_format(path)
    if kind not in (*JSON_LINES, *EXCEL, *PARQUET):
        text = read_table_text(path) if text is None else text
        separator, first = _dialect(text, required, optional, header)
        lines = _rows(text, separator, path, first[0])
        table, origin = _sheet(first, lines, text.count("\n"), path, required, optional, only)
        if "'" in text:
            table = table.replace(f"^'(?={FORMULA})", "", regex=True)
        return Sheet(table, replace(origin, separator=separator))
    if kind in EXCEL:
        rows = _worksheet(path, required)
    else:
        frame = _json_lines(path) if kind in JSON_LINES else _parquet(path)
        rows = [(0, list(frame)), *zip(frame.index, frame.to_numpy().tolist(), strict=True)]
    first = _header_row(rows[:HEADER_SEARCH_ROWS], required, optional)[1]
    table, origin = _sheet(first, rows, len(rows), path, required, optional, only)
    return Sheet(table, replace(origin, decimal=BOTH if origin.decimal == "," else "."))  # Typed numbers have a point.


def _dialect(text: str, required: Sequence[str], optional: Sequence[str], header: Sequence[str]) -> tuple[str, Row]:
    """The separator of delimited text, and its header."""
    separators = SEPARATORS if len(header or required) > 1 else SEPARATORS.strip(" ")
    starts = {mark: _first_rows(text, mark) for mark in separators}
    found = {mark: _header_row(rows, header or required, optional) for mark, rows in starts.items()}
    merits = {mark: merit for mark, (merit, _) in found.items()}
    separator = max(merits, key=lambda mark: (merits[mark].required, mark != " ", merits[mark]))
    merit, first = found[separator]
    if header and 2 * merit.required <= len(header):  # The file has no header.
        separator = max(starts, key=lambda mark: sum(len(cells) == len(header) for _, cells in starts[mark]))
        line = next((line for line, cells in starts[separator] if sum(map(bool, cells)) > 1), 1)
        first = line - 1, list(header)
    return separator, first


def require_size(path: Path, rows: int, columns: int = 1, size: int = 0) -> None:
    """Refuse a table of too many rows, cells or unpacked bytes, before it takes the machine's memory."""
    if rows > MAX_ROWS or rows * columns > MAX_CELLS or size > MAX_BYTES:
        raise UserError(
            f"{path} is over the limit for a table: {MAX_ROWS:,} rows, {MAX_CELLS:,} cells and "
            f"{MAX_BYTES // 2**30} GiB unpacked. Keep only the rows and columns that you need."
        )


def table_format(path: Path) -> str:
    """A file's suffix in lower case, or the one before that of its compression."""
    return (path.with_suffix("") if path.suffix.lower() in UNPACK else path).suffix.lower()


def is_table(path: Path) -> bool:
    """Whether a file is named as a table is."""
    return table_format(path) in (*DELIMITED, *JSON_LINES, *EXCEL, *PARQUET)


def read_table_text(path: Path) -> str:
    """Read a text file of labels, refusing one that is too large or is a failed download's web page."""
    chunks, lines = [], 0
    try:
        with io.TextIOWrapper(UNPACK.get(path.suffix.lower(), open)(path, "rb"), "utf-8-sig") as file:
            while chunk := file.read(MAX_LINE):
                chunks.append(chunk)
                lines += chunk.count("\n")
                require_size(path, lines, size=file.buffer.tell())
                if len(chunk) == MAX_LINE and "\n" not in chunk:
                    raise UserError(f"{path}, line {lines + 1}: over the limit of {MAX_LINE:,} characters in a line.")
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not UTF-8 text. A table is a CSV saved as UTF-8 (in a spreadsheet, 'CSV UTF-8'), or a file "
            "that ends in .csv.gz, .jsonl, .xlsx or .parquet."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    text = "".join(chunks).replace("\n\ufeff", "\n")  # Each of several joined files may start with a byte order mark.
    if re.match(r"\s*<(!doctype|html)", text[:200], re.IGNORECASE):
        raise UserError(f"{path} is a web page, as a download over its quota leaves behind. Download it again.")
    return text


def as_text(frame: pd.DataFrame) -> pd.DataFrame:
    """A typed data frame's cells as `read_table` gives them."""
    columns = [[_cell(value) for value in column.tolist()] for _, column in frame.items()]
    text = pd.DataFrame(dict(enumerate(columns)), frame.index, dtype=object)
    return text.set_axis([str(name).strip() for name in frame.columns], axis=1)


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write a CSV atomically."""
    with atomic(path) as unfinished:
        unfinished.write_text(table_text(frame), encoding="utf-8")


def table_text(frame: pd.DataFrame) -> str:
    """Render a CSV. Text that a spreadsheet would run gets a leading apostrophe, which `read_table` removes."""
    guarded = frame.replace(f"^(?={FORMULA})", "'", regex=True)
    return str(guarded.to_csv(index=False, lineterminator="\n"))


def _sheet(
    first: Row, rows: Iterable[Row], most: int, path: Path, required: Sequence[str], optional: Sequence[str], only: bool
) -> Sheet:
    """The rows below a header, of which there are at most so many, each checked against it."""
    start, header = first
    if not any(header):
        raise UserError(f"{path} is empty.")
    spelling = {fold(name): name for name in (*optional, *required)}
    names = [name if name in spelling.values() else spelling.get(fold(name), name) for name in header]
    if lacking := [name for name in required if name not in names]:
        found = some(filter(None, header), 40)
        error = MissingColumn(
            f"{path} needs the columns {some(required, 10)}, and lacks {lacking[0]!r}. It has: {found}."
        )
        error.name = lacking[0]
        raise error
    width = max(at for at, name in enumerate(header) if name) + 1
    kept = [at for at, name in enumerate(names) if name and (not only or fold(name) in spelling)]
    require_size(path, most, len(kept))
    words = set(map(fold, filter(None, header)))
    lines, body = [], []
    short: dict[int, int] = {}
    forms = {form(name) for name in filter(None, header) for form in (str, str.lower, str.upper, str.title, fold)}
    for line, cells in rows:
        if line <= start or not any(cells):
            continue
        if not forms.isdisjoint(cells) and _is_header(cells, words, words & set(spelling)):
            if list(map(fold, cells[:width])) == list(map(fold, header[:width])):
                continue
            raise UserError(
                f"{path}, line {line}: a second header, with other columns or in another order. Align them."
            )
        if any(cells[len(header) :]):
            raise UserError(f"{path}, line {line}: {len(cells)} cells under a header of {width} columns.")
        if len(cells) < width:
            short.setdefault(len(cells), line)
            cells = cells + [""] * (width - len(cells))
        cells = cells if len(cells) == len(kept) else [cells[at] for at in kept]
        if only or any(cells):
            lines.append(line)
            body.append(cells)
    if len(body) > 1 and _may_be_total(body):
        raise UserError(
            f"{path}, line {lines[-1]}: the last row may be a total, or a sample. "
            "Delete it if it is a total, or else move it above another row."
        )
    table = pd.DataFrame(body, pd.Index(lines, name="line"), [names[at] for at in kept], object)
    for count, line in short.items():  # Mechanical Turk, for one, ends its header with columns that no row has.
        if any(at >= count and (names[at] in required or table.iloc[:, place].any()) for place, at in enumerate(kept)):
            raise UserError(f"{path}, line {line}: {count} cells under a header of {width} columns.")
    twice = table.columns[table.columns.duplicated()].unique()
    repeated = [name for name in twice if (table[name].to_numpy() != table[name].to_numpy()[:, :1]).any()]
    if asked := [name for name in repeated if name in spelling.values()]:
        raise UserError(f"{path} has more than one column named {some(asked)}. Rename or remove one.")
    table = table.loc[:, ~table.columns.duplicated()]
    return Sheet(
        table, Origin(str(path), decimal_mark(column for _, column in table.items()), repeated=tuple(repeated))
    )


def _is_header(cells: list[str], names: set[str], sought: set[str]) -> bool:
    """Whether a row holds all of a header's folded names, or most of them with the several that were sought."""
    found = names.intersection(map(fold, cells))
    return found == names or (len(sought) > 1 and sought <= found and 2 * len(found) > len(names))


def _may_be_total(body: list[list[str]]) -> bool:
    """Whether the last row has a word such as `Total` that its column has nowhere else, or the sum of a column."""
    *others, last = body
    for at, cell in enumerate(last):
        if TOTAL.fullmatch(cell) and all(row[at].lower() != cell.lower() for row in others):
            return True
        with suppress(ValueError):
            if all(float(row[at] or 0) < float(cell) for row in others[-LEAST_SUMMED:]):
                terms = [number for row in others if (number := float(row[at] or 0))]
                if len(terms) >= LEAST_SUMMED and min(terms) > 0 and math.isclose(sum(terms), float(cell)):
                    return True
    return False


def _header_row(rows: Iterable[Row], required: Collection[str], optional: Collection[str]) -> tuple[_Merit, Row]:
    """The row of the highest merit, with that merit."""

    def merit(row: Row) -> _Merit:
        line, cells = row
        names = set(map(fold, cells))
        needed, wanted = len(names & set(map(fold, required))), len(names & set(map(fold, optional)))
        return _Merit(needed, wanted, len(cells) if needed or wanted else sum(map(bool, cells)), -line)

    best = max((row for row in rows if any(row[1])), key=merit, default=(0, []))
    return merit(best), best


def _first_rows(text: str, separator: str) -> list[Row]:
    """The rows among which to look for the header, read leniently."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text[:1_000_000]))
    reader, rows = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):
        for cells in islice(reader, HEADER_SEARCH_ROWS):
            rows.append((reader.line_num, [cell.strip() for cell in cells]))
    return rows


def _rows(text: str, separator: str, path: Path, skip: int) -> Iterator[Row]:
    """The rows after `skip` lines. pandas would give no line numbers, and pad a short row in silence."""
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    lines = text.split("\n")
    reader = read((line + "\n" for line in islice(lines, skip, None)), strict=True)
    try:
        while (line := skip + reader.line_num + 1) <= len(lines):
            try:
                cells = next(reader)
            except csv.Error:  # Text may follow a closing quotation mark, if each mark of the line has its partner.
                if skip + reader.line_num > line or lines[line - 1].count('"') % 2:
                    raise
                cells = next(read([lines[line - 1]]))
            end = skip + reader.line_num
            if end > line and len(cells) > 2 and any(_holds_rows(cells, at, separator) for at in range(len(cells))):
                raise csv.Error(f"a quoted cell takes in the rows up to line {end}")
            yield line, list(map(str.strip, cells))
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for an unclosed or stray quotation mark.") from None


def _holds_rows(cells: list[str], at: int, separator: str) -> bool:
    """Whether a cell is what lies between two stray quotation marks in one column: a row's end, rows, and a start."""
    if "\n" not in cells[at]:
        return False
    first, *middle, last = cells[at].split("\n")
    lines = separator * at + first, *filter(None, middle), last + separator * (len(cells) - 1 - at)
    return all(line.count(separator) == len(cells) - 1 for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    if value is None or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return ""
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else str(value)


def _json_lines(path: Path) -> pd.DataFrame:
    content, records = read_table_text(path), {}
    require_size(path, 1, content.count('":'))
    for line, text in enumerate(content.split("\n"), 1):
        if text.strip():
            try:
                records[line] = {name.strip(): _cell(value) for name, value in json.loads(text).items()}
            except (ValueError, RecursionError, AttributeError):
                raise UserError(f"{path}, line {line}: expected one JSON object, in braces.") from None
    require_size(path, len(records), len({name for record in records.values() for name in record}))
    return pd.DataFrame(list(records.values()), list(records), dtype=object).fillna("")


def _parquet(path: Path) -> pd.DataFrame:
    import pyarrow
    from pyarrow import parquet

    batches, size = [], 0
    try:
        with parquet.ParquetFile(path) as file:
            require_size(path, file.metadata.num_rows, file.metadata.num_columns)
            for batch in file.iter_batches(PARQUET_BATCH):  # A repeated value is stored once, so sizes show only now.
                batches.append(batch)
                require_size(path, 0, size=(size := size + batch.nbytes))
            frame = pyarrow.Table.from_batches(batches, file.schema_arrow).to_pandas(types_mapper=pd.ArrowDtype)
    except (OSError, pyarrow.ArrowException) as error:
        raise UserError(f"Cannot read {path} as parquet: {error}") from None
    frame = frame.reset_index(drop=not any(frame.index.names))
    return as_text(frame).set_axis(range(1, len(frame) + 1))


def _worksheet(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows of the one sheet that has the required columns."""
    from cfvision.utils.workbooks import read_workbook

    book = read_workbook(path, MAX_WORKBOOK_BYTES, MAX_CELLS)
    sheets = {name: [(line, list(map(_cell, row))) for line, row in book[name].rows.items()] for name in book}
    merits = {name: _header_row(rows[:HEADER_SEARCH_ROWS], required, ())[0].required for name, rows in sheets.items()}
    fitting = [name for name, merit in merits.items() if merit == len(set(map(fold, required)))]
    if len(fitting) > 1:
        raise UserError(f"The sheets {some(fitting)} of {path} could each be meant. Save one as a file of its own.")
    if not sheets:
        return []
    name = max(merits, key=merits.__getitem__)
    if cell := book[name].uncomputed:
        raise UserError(
            f"{path}, cell {cell}: a formula without its result. Open the file in a spreadsheet, and save it."
        )
    line, widest = max(sheets[name], key=lambda row: len(row[1]))
    if len(sheets[name]) * len(widest) > MAX_CELLS:
        raise UserError(f"{path} is over the limit of {MAX_CELLS:,} cells. Delete any stray ones, as in row {line}.")
    return [(line, cells + [""] * (len(widest) - len(cells))) for line, cells in sheets[name]]


def _unzip(path: Path, mode: str) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UserError(f"{path} holds {len(names):,} files, where one table was expected. Unzip it.")
        return archive.open(names[0])


UNPACK: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _unzip}
