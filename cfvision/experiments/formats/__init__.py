"""A report as Markdown, LaTeX and HTML. Each escapes its text, so that a user's labels stay labels."""

from dataclasses import dataclass
from pathlib import Path

from cfvision.experiments.cells import TextTable
from cfvision.experiments.findings import Finding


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
