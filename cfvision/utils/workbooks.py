"""The cells of an Excel workbook as a spreadsheet shows them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries

from cfvision.errors import UserError, first_line

# openpyxl's streaming reader tells of neither merged cells nor formulas, so these are looked for in a sheet's XML.
MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
FORMULA = rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*?(?:/>|>[^<]*</f>)(?:<v ?/>|<v>%s</v>)?</c>'


@dataclass(frozen=True)
class Worksheet:
    """The rows that hold a value, by number, and the first cell whose formula was never computed."""

    rows: dict[int, list[Any]]
    uncomputed: str | None


def read_workbook(path: Path, most_bytes: int, most_cells: int) -> dict[str, Worksheet]:
    """Each sheet that holds a value. A cell that is merged over several rows gives its value to each."""
    try:
        with path.open("rb") as file:
            reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
            if sum(part.file_size for part in reader.archive.infolist()) > most_bytes:
                raise UserError(f"{path} unpacks to over the limit of {most_bytes // 2**20} MiB. Save it as a CSV.")
            reader.read()
            # A library that writes formulas asks for them to be computed on opening, and may store 0 until then.
            pending = b'fullCalcOnLoad="1"' in reader.archive.read(reader.parser.workbook_part_name)
            parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
            sheets = {}
            for sheet in reader.wb.worksheets:
                sheet.reset_dimensions()
                rows = _filled_rows(sheet.values, most_cells, path)
                xml = reader.archive.read(parts[sheet.title])
                _unmerge(rows, MERGED.findall(xml))
                formula = re.search(FORMULA % (b"0?" if pending else b""), xml)
                sheets[sheet.title] = Worksheet(rows, formula[1].decode() if formula else None)
    except UserError:
        raise
    except Exception as error:  # openpyxl raises whatever its zip and XML readers do.
        raise UserError(f"Cannot read {path} as an Excel workbook: {first_line(error)}.") from None
    return {name: sheet for name, sheet in sheets.items() if sheet.rows}


def _filled_rows(values: Iterable[tuple[Any, ...]], most_cells: int, path: Path) -> dict[int, list[Any]]:
    rows, cells = {}, 0
    for number, row in enumerate(values, 1):
        if (cells := cells + len(row)) > most_cells:
            raise UserError(f"{path} passes the limit of {most_cells:,} cells in row {number}. Delete stray cells.")
        if row.count(None) < len(row):
            rows[number] = list(row)
    return rows


def _unmerge(rows: dict[int, list[Any]], ranges: list[bytes]) -> None:
    last = max(rows, default=0)
    for cells in ranges:
        column, top, _, bottom = range_boundaries(cells.decode())
        if len(rows.get(top, ())) >= column:
            for row in filter(None, map(rows.get, range(top + 1, min(bottom, last) + 1))):
                row += [None] * (column - len(row))
                row[column - 1] = rows[top][column - 1]
