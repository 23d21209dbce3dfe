"""A report as Markdown."""

from collections.abc import Iterable
from urllib.parse import quote

from cfvision.experiments.cells import TextCell, TextTable
from cfvision.experiments.findings import CAUTION
from cfvision.experiments.formats import Report
from cfvision.utils.markdown import escape


def markdown_table(report: Report) -> str:
    """The table alone, with its notes."""
    return f"{escape(report.main.title)}.\n\n{_table(report.main)}"


def markdown_report(report: Report) -> str:
    """Everything, with links to the figures."""
    parts = [f"# {escape(report.title)}\n"]
    if report.warning:
        parts.append(f"**{escape(report.warning)}.**\n")
    parts += [f"**{escape(finding.headline)}**\n\n{_list(finding.details)}" for finding in report.findings]
    if report.findings:
        parts.append(f"{CAUTION}\n")
    parts.append(markdown_table(report))
    parts += [f"**{escape(name)}**: {escape(text)}\n" for name, text in report.glossary.items()]
    parts += [f"![{escape(path.stem)}]({quote(path.name)})\n" for path in report.figures]
    return "\n".join([*parts, *(f"## {escape(table.title)}\n\n{_table(table)}" for table in report.further)])


def _table(table: TextTable) -> str:
    rule = ["---:" if right else "---" for right in table.numeric]
    lines = (f"| {' | '.join(line)} |\n" for line in (map(escape, table.header), rule, *table.lines(escape, _cell)))
    return f"{''.join(lines)}\n{_list([*table.notes, *table.key])}"


def _cell(cell: TextCell) -> str:
    return f"**{cell.value}** {cell.detail}".strip() if cell.best else str(cell)


def _list(texts: Iterable[str]) -> str:
    return "".join(f"- {escape(text)}\n" for text in texts)
