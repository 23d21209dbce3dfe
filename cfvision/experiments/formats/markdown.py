"""A report as Markdown."""

from urllib.parse import quote

from cfvision.experiments.cells import TextTable
from cfvision.experiments.formats import Report
from cfvision.utils import markdown


def markdown_table(report: Report) -> str:
    """The table alone, with its notes."""
    notes = "".join(f"- {markdown.escape(note)}\n" for note in report.notes)
    return f"{markdown.escape(report.main.title)}.\n\n{_table(report.main)}\n{notes}"


def markdown_report(report: Report) -> str:
    """Everything, with links to the figures."""
    figures = [f"![{markdown.escape(path.stem)}]({quote(path.name)})\n" for path in report.figures]
    further = [f"## {markdown.escape(table.title)}\n\n{_table(table)}" for table in report.further]
    return "\n".join([f"# {markdown.escape(report.title)}\n", markdown_table(report), *figures, *further])


def _table(table: TextTable) -> str:
    return markdown.table(table.header, table.rows, table.numeric) + "\n"
