"""A report as Markdown, and as a page that loads nothing and runs nothing. Both keep a user's labels as text."""

from base64 import b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from cfvision.audit.flags import Flag
from cfvision.audit.page import HEAD
from cfvision.experiments.cells import TextCell, TextRow, TextTable
from cfvision.experiments.findings import CAUTION, Finding
from cfvision.utils.markdown import escape as escape_markdown

OPEN_ROWS, OPEN_FINDINGS = 40, 2


@dataclass(frozen=True)
class Report:
    """What every format shows.

    Attributes:
        title: The table's description.
        warning: How many runs have finished, unless all have.
        findings: Which method is best, for each data set and backbone.
        main: The table itself.
        glossary: What each of its columns means.
        further: Paired differences, intervals and per-group rates, where there are any.
        figures: PNG files, each with a PDF beside it.
    """

    title: str
    warning: str
    findings: list[Finding]
    main: TextTable
    glossary: dict[str, str]
    further: list[TextTable]
    figures: list[Path]


def markdown_table(report: Report) -> str:
    """The table alone, with its notes."""
    return f"{escape_markdown(report.main.title)}.\n\n{_markdown_table(report.main)}"


def markdown_report(report: Report) -> str:
    """Everything, with links to the figures."""
    parts = [f"# {escape_markdown(report.title)}\n"]
    if report.warning:
        parts.append(f"**{escape_markdown(report.warning)}.**\n")
    for finding in report.findings:
        parts.append(f"**{escape_markdown(finding.headline)}**\n\n{_markdown_list(finding.details)}")
    if report.findings:
        parts.append(f"{CAUTION}\n")
    parts.append(markdown_table(report))
    parts += [f"**{escape_markdown(name)}**: {escape_markdown(text)}\n" for name, text in report.glossary.items()]
    parts += [f"![{escape_markdown(path.stem)}]({quote(path.name)})\n" for path in report.figures]
    parts += [f"## {escape_markdown(table.title)}\n\n{_markdown_table(table)}" for table in report.further]
    return "\n".join(parts)


def _markdown_table(table: TextTable) -> str:
    rule = ["---:" if right else "---" for right in table.numeric]
    lines = map(escape_markdown, table.header), rule, *table.lines(escape_markdown, _markdown_cell)
    rows = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{rows}\n{_markdown_list([*table.notes, *table.key])}"


def _markdown_cell(cell: TextCell) -> str:
    return f"**{cell.value}** {cell.detail}".strip() if cell.best else str(cell)


def _markdown_list(texts: Iterable[str]) -> str:
    return "".join(f"- {escape_markdown(text)}\n" for text in texts)


def html_report(report: Report, photographs: Path | None = None) -> str:
    """The page, with a sheet of example pairs if one is given."""
    glossary = "".join(f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in report.glossary.items())
    opened = len(report.findings) <= OPEN_FINDINGS
    findings = "".join(_section(finding.headline, _html_list(finding.details), opened) for finding in report.findings)
    parts = [
        f"<title>{escape(report.title)}</title>\n<h1>{escape(report.title)}</h1>",
        report.warning and f'<p class="warning">{escape(report.warning)}.</p>',
        findings and f'<section class="findings">{findings}<p>{CAUTION}</p></section>',
        _html_table(report.main, opened=True),
        f"<dl>{glossary}</dl>",
        *map(_figure, [*report.figures, *filter(None, [photographs])]),
        *(_html_table(table, opened=len(table.rows) <= OPEN_ROWS) for table in report.further),
    ]
    return HEAD + "\n".join(parts) + "\n</html>\n"


def _section(title: str, content: str, opened: bool) -> str:
    return f"<details{' open' if opened else ''}><summary>{escape(title)}</summary>\n{content}</details>"


def _html_list(texts: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(text)}</li>' for text in texts)}</ul>"


def _html_table(table: TextTable, opened: bool) -> str:
    """Each data set and backbone heads its rows, so that only the method's name need stay in view while they scroll."""
    kinds = ["published" if name == "Published" else "" for name in table.columns]
    if table.has_remarks:
        kinds.append("remarks")
    titles = zip(kinds, table.header[len(table.labels) :], strict=True)
    header = "".join(f'<th class="{kind}" scope="col">{escape(title)}</th>' for kind, title in titles)
    lines = [
        f'<thead><tr><th class="name" scope="col"><div>{", ".join(table.labels[2:])}</div></th>{header}</tr></thead>'
    ]
    for setting, in_setting in groupby(table.rows, key=lambda row: row.labels[:2]):
        rows = list(in_setting)
        name = _named(" · ".join(filter(None, setting)), rows[0].data_flags)
        lines.append(f'<tbody><tr class="setting"><th colspan="{1 + len(kinds)}"><div>{name}</div></th></tr>')
        lines += [*(_html_row(row, kinds) for row in rows), "</tbody>"]
    content = '<div class="scroll" tabindex="0"><table>' + "\n".join(lines) + "</table></div>"
    return _section(table.title, content + _html_list([*table.notes, *table.key]), opened)


def _html_row(row: TextRow, kinds: list[str]) -> str:
    name = _named(", ".join(row.labels[2:]), row.flags)
    contents = zip(kinds, [*map(_html_cell, row.cells), escape(row.remark)], strict=False)
    cells = "".join(f'<td class="{kind}">{content}</td>' for kind, content in contents)
    return f'<tr><th class="name" scope="row"><div>{name}</div></th>{cells}</tr>'


def _named(name: str, flags: list[Flag]) -> str:
    badges = (f' <span class="flag" title="{escape(flag.meaning)}">{flag.label}</span>' for flag in flags)
    return escape(name) + "".join(badges)


def _html_cell(cell: TextCell) -> str:
    tag = "strong" if cell.best else "span"
    value = f"<{tag}>{escape(cell.value)}</{tag}>"
    return f"{value} <small>{escape(cell.detail)}</small>" if cell.detail else value


def _figure(path: Path) -> str:
    """A figure shrinks to the page only as far as it stays legible, and then scrolls."""
    with Image.open(path) as image:
        size = f'width="{round(0.75 * image.width)}" style="min-width: {round(0.3 * image.width)}px"'
    source = f"data:image/png;base64,{b64encode(path.read_bytes()).decode()}"
    image_tag = f'<img alt="{escape(path.stem.replace("-", " "))}" {size} src="{source}">'
    return f'<figure class="scroll" tabindex="0">{image_tag}</figure>'
