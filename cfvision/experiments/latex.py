"""LaTeX with booktabs rules, for pdflatex."""

import re
import textwrap
import unicodedata
from dataclasses import replace
from string import Template

from cfvision.audit.flags import Flag
from cfvision.experiments.cells import TextCell, TextRow, TextTable
from cfvision.experiments.findings import CAUTION
from cfvision.experiments.formats import Report

ROWS_PER_PAGE = 24
SYMBOLS = {
    **{char: "\\" + char for char in "#$%&_{}"},
    **{char: "{" + char + "}" for char in "[]*-`"},  # Bare, these extend the `\\` before them, or form ligatures.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "·": r"$\cdot$",
    "−": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "≈": r"$\approx$",
    "→": r"$\to$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "†": r"$\dagger$",
    "‡": r"$\ddagger$",
    "§": r"$\mathsection$",
    "¶": r"$\mathparagraph$",
    "◊": r"$\diamond$",
    "∅": r"$\emptyset$",
    "°": r"$^\circ$",
    "′": "$'$",
    "²": "$^2$",
    "–": "--",
    "—": "---",
    "‘": "`",
    "’": "'",
    "“": "``",
    "”": "''",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "ł": r"\l{}",
}
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))
GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
PREAMBLE = r"""\documentclass{article}
\usepackage[a4paper,landscape,margin=15mm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\newsavebox{\fitted}
% Shrinks what is wider or taller than the page.
\newcommand{\fit}[1]{\sbox{\fitted}{#1}%
  \ifdim\wd\fitted>\linewidth\sbox{\fitted}{\resizebox{\linewidth}{!}{\usebox{\fitted}}}\fi
  \ifdim\ht\fitted>\textheight\sbox{\fitted}{\resizebox{!}{0.98\textheight}{\usebox{\fitted}}}\fi
  \usebox{\fitted}\par\bigskip}
\begin{document}
"""
BOX = Template(r"""\mbox{\small\setlength{\tabcolsep}{4pt}\setbox0=\hbox{%
$tabular}%
\ifdim\wd0>\linewidth\ifdefined\resizebox\setbox0=\hbox{\resizebox{\linewidth}{!}{\copy0}}\fi\fi
\vbox{\copy0\smallskip\hbox{\parbox{\wd0}{\footnotesize\raggedright
$notes}}}}""")


def latex_table(report: Report) -> str:
    """One box with the table and its notes, to `\\input` in a paper. It shrinks to the width of the text."""
    table = replace(report.main, notes=[f"{report.main.title}.", *report.main.notes])
    return f"% Needs \\usepackage{{booktabs,graphicx}}.\n\\noindent{_with_notes(table)}%\n"


def latex_report(report: Report) -> str:
    """A whole document."""
    parts = [f"\\section*{{{escape(report.title)}}}"]
    if report.warning:
        parts.append(f"\\textbf{{{escape(report.warning)}.}}\\par\\medskip")
    for finding in report.findings:
        parts += [f"\\textbf{{{escape(finding.headline)}}}\\par", _paragraphs(finding.details), "\\medskip"]
    if report.findings:
        parts.append(_paragraphs([CAUTION]))
    parts.append(_pages(report.main))
    parts += [f"\\textbf{{{escape(name)}}}: {escape(text)}\\par" for name, text in report.glossary.items()]
    names = [path.with_suffix(".pdf").name for path in report.figures]
    figures = [f"\\fit{{\\includegraphics{{{name}}}}}" for name in names if re.fullmatch(r"[\w.+-]+", name, re.ASCII)]
    return PREAMBLE + "\n".join([*parts, "\\bigskip", *figures, *map(_pages, report.further), "\\end{document}\n"])


def escape(text: str) -> str:
    """Text in ASCII. A character that plain LaTeX cannot set is given by its code point."""
    return "".join(map(_character, unicodedata.normalize("NFC", " ".join(text.split()))))


def _character(char: str) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", char))
    if char in SYMBOLS or " " <= char <= "~":
        return SYMBOLS.get(char, char)
    if char in GREEK:
        name = unicodedata.name(char).split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{name.title() if char.isupper() else name}$"
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    return f"{{[U+{ord(char):04X}]}}"


def _paragraphs(texts: list[str]) -> str:
    return "\n".join(f"{escape(text)}\\par" for text in texts)


def _pages(table: TextTable) -> str:
    """A table in parts that fit a page. Each has the notes, since a page may be read alone."""
    starts = range(0, len(table.rows), ROWS_PER_PAGE)
    parts = (_with_notes(replace(table, rows=table.rows[start : start + ROWS_PER_PAGE])) for start in starts)
    return "\n".join([f"\\subsection*{{{escape(table.title)}}}", *(f"\\fit{{{part}}}" for part in parts)])


def _with_notes(table: TextTable) -> str:
    """The `tabular` above its remarks and notes, which are set to its width."""
    remarks = [f"{row.labels[2]} on {_setting(row)}: {row.remark}." for row in table.rows if row.remark]
    table = replace(table, rows=[replace(row, remark="") for row in table.rows])
    notes = _paragraphs([*remarks, *table.notes, *table.key])
    return BOX.substitute(tabular=_tabular(table), notes=notes)


def _tabular(table: TextTable) -> str:
    """Each data set and backbone heads its rows, which saves their two columns."""
    numeric, names = table.numeric[2:], table.header[2:]
    columns = "".join("r" if right else "l" for right in numeric)
    header = [_heading(name) if right else escape(name) for name, right in zip(names, numeric, strict=True)]
    lines, setting = [f"\\begin{{tabular}}{{{columns}}}", "\\toprule", " & ".join(header) + r" \\"], None
    for row, line in zip(table.rows, table.lines(escape, _cell), strict=True):
        if setting != _setting(row):
            setting = _setting(row)
            title = f"\\itshape {_marked(setting, row.data_flags)}"
            lines += ["\\midrule", f"\\multicolumn{{{len(columns)}}}{{l}}{{{title}}} \\\\"]
        lines.append(" & ".join([_marked(row.labels[2], row.flags), *line[3:]]) + r" \\")
    return "\n".join([*lines, "\\bottomrule", "\\end{tabular}"])


def _setting(row: TextRow) -> str:
    return " · ".join(filter(None, row.labels[:2]))


def _marked(name: str, flags: list[Flag]) -> str:
    marks = escape("".join(flag.mark for flag in flags))
    return f"{escape(name)}\\textsuperscript{{{marks}}}" if flags else escape(name)


def _cell(cell: TextCell) -> str:
    value, detail = (escape(text.replace("-", "−")) for text in (cell.value, cell.detail))
    return (f"\\textbf{{{value}}} {detail}" if cell.best else f"{value} {detail}").strip()


def _heading(name: str) -> str:
    return (
        "\\begin{tabular}[b]{@{}r@{}}"
        + r"\\ ".join(map(escape, textwrap.wrap(name, 11, break_long_words=False)))
        + "\\end{tabular}"
    )
