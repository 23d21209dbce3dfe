"""A table's rows as text, with their flags and notes, for every output format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from cfvision.audit.flags import Figures, Flag, data_flags, flag_notes, is_ranked, method_flags, with_marks, with_words
from cfvision.audit.glossary import ARROWS, direction, heading, is_cd, label, scale
from cfvision.experiments.results import PUBLISHED, ROW, SETTING, Results, has

NEEDS_PAIRS = "needs pairs, which the command cfvision edit makes"


@dataclass(frozen=True)
class TextCell:
    """A figure, its deviation or interval, and whether it is the best of its column."""

    value: str
    detail: str = ""
    best: bool = False

    def __str__(self) -> str:
        return f"{self.value} {self.detail}".strip()


@dataclass(frozen=True)
class TextRow:
    """One row, as every format shows it.

    Attributes:
        labels: Its data, backbone and method, and whatever else names it.
        data_flags: The flags of its data and backbone.
        flags: Those of its method.
        cells: Its figures.
        remark: Such as the grid point.
    """

    labels: list[str]
    data_flags: list[Flag]
    flags: list[Flag]
    cells: list[TextCell]
    remark: str

    @property
    def names(self) -> list[str]:
        """The labels as plain text, with the data's marks and the method's flags."""
        data, backbone, method, *rest = self.labels
        return [with_marks(data, self.data_flags), backbone, with_words(method, self.flags), *rest]


@dataclass(frozen=True)
class TextTable:
    """Rows under the headings of their `labels` and `columns`, above the `notes` that qualify them."""

    title: str
    labels: list[str]
    columns: list[str]
    rows: list[TextRow]
    notes: list[str]

    @property
    def has_remarks(self) -> bool:
        """Whether a last column holds remarks."""
        return any(row.remark for row in self.rows)

    @property
    def header(self) -> list[str]:
        """Every column's heading."""
        header = [*self.labels, *self.columns]
        return [*header, "remarks"] if self.has_remarks else header

    @property
    def numeric(self) -> list[bool]:
        """Which columns align right."""
        numeric = [False] * len(self.labels) + [True] * len(self.columns)
        return [*numeric, False] if self.has_remarks else numeric

    @property
    def key(self) -> list[str]:
        """What arrows and bold type mean, as far as the table has them."""
        if not any(column.endswith(("↑", "↓")) for column in self.columns):
            return []
        text = "↑ Higher is better; ↓ lower is better."
        if any(cell.best for row in self.rows for cell in row.cells):
            text += " Bold marks the best of the ranked methods, compared on the seeds that they share."
        return [text]

    def lines(self, text: Callable[[str], str] = str, cell: Callable[[TextCell], str] = str) -> list[list[str]]:
        """Each row's columns, as a format writes text and cells."""
        lines = [[*map(text, row.names), *map(cell, row.cells)] for row in self.rows]
        if self.has_remarks:
            for line, row in zip(lines, self.rows, strict=True):
                line.append(text(row.remark))
        return lines


def number_text(value: float, name: str, sign: str = "") -> str:
    """A figure as a table shows it."""
    if scale(name) == 100:
        return f"{100 * value:{sign}z.1f}"
    return f"{value:{sign},.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:{sign}.3g}"


def ties(row: Figures, other: Figures, name: str) -> bool:
    """Whether two rows show the same figure, over as many seeds."""
    return bool(row["seeds"] == other["seeds"]) and number_text(row[name], name) == number_text(other[name], name)


def main_table(results: Results) -> TextTable:
    """Means and deviations, with the best of each column marked and each published figure beside ours."""
    table, seeds, names = results.beside_published, len(results.spec.seeds), results.columns
    settings = {key: rows.to_dict("records") for key, rows in table.groupby(SETTING)}
    best = {(key, name): results.ranking(rows, name)[:1] for key, rows in settings.items() for name in names}
    cited = {name: has(table, PUBLISHED + name) for name in names}

    def cells(row: Figures) -> list[TextCell]:
        found = []
        for name in names:
            found.append(_result(row, name, best[(row["data"], row["backbone"]), name]))
            if cited[name]:
                found.append(_mean(row, name, PUBLISHED))
        return found

    title = "Test split"
    if seeds > 1:
        title += f", mean ± deviation over {'up to ' if table['missing'].any() else ''}{seeds} seeds"
    columns = []
    for name in names:
        columns.append(_heading(name))
        if cited[name]:
            columns.append("Published")
    remarks = table[["point", "remark"]].fillna("").agg(lambda parts: "; ".join(filter(None, parts)), axis=1)
    absent = [
        f"{label(name)} is not shown: it {NEEDS_PAIRS if is_cd(name) else 'is undefined for these runs'}."
        for name in results.spec.columns
        if name not in names
    ]
    return _table(results, title, table.assign(remark=remarks), columns, cells, [*results.notes, *absent])


def differences_table(results: Results) -> TextTable:
    """Each row's paired differences from the baseline."""
    found, baseline = results.differences, results.spec.baseline
    title = f"Difference from {baseline} on the same seeds"
    title += ": mean and 95% interval over seeds" if found["low"].notna().any() else " (an interval needs two or more)"
    found = found.assign(remark=[flags and f"{baseline} is {flags}" for flags in found["baseline_flags"]])
    return _by_metric(results, title, found, "difference", "seeds")


def intervals_table(results: Results) -> TextTable:
    """One run of each row, with the sampling error of its test split."""
    title = "The first seed, with 95% intervals for the sampling error of the test split"
    return _by_metric(results, title, results.intervals, "value", "seed")


def groups_table(results: Results) -> TextTable:
    """Accuracy and CD in each group × class cell."""
    rates = results.groups
    names = [name for name in ("accuracy", "cd") if has(rates, name)]
    return _table(
        results,
        "Rates by group and class on the test split",
        rates.assign(**{"group": rates["group_name"], "class": rates["target_name"]}),
        ["Samples", *map(_heading, names)],
        lambda row: [TextCell(f"{row['n']:,.0f}"), *(_mean(row, name) for name in names)],
        _further_notes(results, rates, names),
        ["group", "class"],
    )


def _table(
    results: Results,
    title: str,
    frame: pd.DataFrame,
    columns: list[str],
    cells: Callable[[Figures], list[TextCell]],
    notes: list[str],
    labels: Sequence[str] = (),
) -> TextTable:
    """The one way from figures to text, so that no table lacks a flag."""
    of_data = {key: data_flags(*rows.to_dict("records")) for key, rows in results.table.groupby(SETTING)}
    keys = [*ROW, *labels]
    rows = [
        TextRow(
            labels=[row[key] for key in keys],
            data_flags=of_data[row["data"], row["backbone"]],
            flags=method_flags(row),
            cells=cells(row),
            remark=row.get("remark", ""),
        )
        for row in frame.to_dict("records")
    ]
    return TextTable(". ".join(filter(None, [results.warning, title])), keys, columns, rows, notes)


def _by_metric(results: Results, title: str, found: pd.DataFrame, value: str, count: str) -> TextTable:
    """A column for each `metric` in `found`, with its `value` and any interval, and a last one for `count`."""
    names, sign = list(found["metric"].unique()), "+" if value == "difference" else ""
    figures = {(*(row[key] for key in ROW), row["metric"]): row for row in found.to_dict("records")}

    def cell(row: Figures | None) -> TextCell:
        if row is None:
            return TextCell("n/a")
        middle, low, high = (number_text(row[key], row["metric"], sign) for key in (value, "low", "high"))
        return TextCell(middle, "" if pd.isna(row["low"]) or pd.isna(row["high"]) else f"({low} to {high})")

    def cells(row: Figures) -> list[TextCell]:
        return [*(cell(figures.get((*(row[key] for key in ROW), name))) for name in names), TextCell(str(row[count]))]

    rows = found.assign(**{count: found.groupby(ROW)[count].transform("max")}).drop_duplicates(ROW)
    columns = [_heading(name).replace("%", "points" if sign else "%") for name in names]
    return _table(results, title, rows, [*columns, count.capitalize()], cells, _further_notes(results, rows, names))


def _further_notes(results: Results, rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
    notes = [*flag_notes(rows), *results.run_notes]
    return notes + results.pair_notes if any(map(is_cd, names)) else notes


def _heading(name: str) -> str:
    return heading(name) + ARROWS[direction(name)]


def _mean(row: Figures, name: str, prefix: str = "") -> TextCell:
    value, deviation = row.get(prefix + name), row.get(f"{prefix}{name}_sd")
    if value is None or pd.isna(value):
        return TextCell("n/a")
    if deviation is None or pd.isna(deviation):
        return TextCell(number_text(value, name))
    beyond_rounding = deviation if deviation > 1e-5 * abs(value) else 0.0
    return TextCell(number_text(value, name), f"± {number_text(beyond_rounding, name)}")


def _result(row: Figures, name: str, best: list[Figures]) -> TextCell:
    """A mean of ours. It is among the best if it ties with the best."""
    if not row["seeds"]:
        return TextCell("failed" if row["failed"] else "missing" if row["unfinished"] else "none chosen")
    cell = _mean(row, name)
    seeds = f" ({row['seeds']} of {row['seeds'] + row['missing']} seeds)" if row["missing"] else ""
    is_best = is_ranked(row) and any(ties(row, leader, name) for leader in best)
    return TextCell(cell.value, (cell.detail + seeds).strip(), is_best)
