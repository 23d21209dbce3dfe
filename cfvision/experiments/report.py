"""Write and print a table."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from cfvision.audit.glossary import direction, label, meaning
from cfvision.config.presets import Settings
from cfvision.config.settings import build, validate
from cfvision.errors import UserError, some
from cfvision.experiments.cells import differences_table, groups_table, intervals_table, main_table
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.findings import findings
from cfvision.experiments.formats import Report, html_report, markdown_report, markdown_table
from cfvision.experiments.latex import latex_report, latex_table
from cfvision.experiments.results import Results, read_plan
from cfvision.experiments.spec import TableSpec
from cfvision.utils.guard import adopt, remove_ours, require_replaceable, was_written, write_guarded
from cfvision.utils.tables import table_text
from cfvision.utils.terminal import log, print_table

SHEET, PUBLISHED_COPY = "pairs.png", "plan-published.csv"
# Each file, and what writes it or which of the `Results` it holds.
TEXTS = {
    "table.md": markdown_table,
    "table.tex": latex_table,
    "report.md": markdown_report,
    "report.tex": latex_report,
}
FRAMES = {
    "table.csv": "beside_published",
    "runs.csv": "each_run",
    "differences.csv": "differences",
    "intervals.csv": "intervals",
    "groups.csv": "groups",
}


def outputs(figures: list[Settings], out: Path) -> list[Path]:
    """The files that a table with these figures leaves in its folder, but for its plan."""
    drawn = (path for settings in figures for path in _files(build(settings, TableFigure, "figures"), out))
    return [*(out / name for name in (*FRAMES, *TEXTS, "report.html", SHEET)), *drawn]


def stored_outputs(out: Path) -> list[Path]:
    """The `outputs` of the table that is in a folder, if any. Releases up to 0.5.0 kept no record of writing theirs."""
    if not (out / "plan.json").exists():
        return []
    table, files = read_plan(out)["table"], outputs([], out)
    with suppress(UserError):  # A figure's class may be gone.
        files = outputs(validate(TableSpec, table).figures, out)
    if not was_written(out / "plan.json"):
        copied = [out / PUBLISHED_COPY] if table.get("published") == PUBLISHED_COPY else []
        adopt(*files, *copied, out / "plan.json")
    return files


def report(out: Path, photographs: bool = False, runs: Path | None = None) -> None:
    """Rebuild every output from the saved predictions, and print the table."""
    content = write_report(out, photographs, runs)
    table = content.main
    print_table(table.header, table.lines(), table.title, len(table.labels))
    print("", *table.notes, "", *(finding.headline for finding in content.findings), sep="\n")
    log.info(f"The table and its figures are in {out}; open {out / 'report.html'}.")


def write_report(out: Path, photographs: bool = False, runs: Path | None = None) -> Report:
    """Write the CSV, Markdown, LaTeX and HTML files and the figures. Only `photographs` puts samples in the page."""
    results, sheet = Results.open(out, runs), out / SHEET if photographs else None
    if sheet and not sheet.exists():
        raise UserError(f"{out} has no {SHEET} to show. `cfvision reproduce` draws one if the data has image pairs.")
    with FileLock(out / ".report.lock"):  # A cluster's job and the waiting command may both come here.
        require_replaceable(*(path for path in stored_outputs(out) if path.name != SHEET))
        for name, frame in FRAMES.items():
            write_guarded(out / name, table_text(getattr(results, frame)))
        if len(results.selected) and (absent := [name for name in results.spec.columns if name not in results.table]):
            log.warning(f"No finished run has a figure named {some(absent)}. runs.csv shows the names that exist.")
        further = differences_table(results), intervals_table(results), groups_table(results)
        content = Report(
            title=results.spec.description or out.absolute().name,
            warning=results.warning,
            findings=findings(results),
            main=main_table(results),
            glossary=_glossary(results),
            further=[table for table in further if table.rows],
            figures=_draw_figures(results, out),
        )
        for name, render in TEXTS.items():
            write_guarded(out / name, render(content))
        write_guarded(out / "report.html", html_report(content, sheet))
    return content


def _glossary(results: Results) -> dict[str, str]:
    better = {name: f"; {direction(name)} is better" if direction(name) else "" for name in results.columns}
    return {label(name): f"{meaning(name)}{better[name]}." for name in better if meaning(name)}


def _draw_figures(results: Results, out: Path) -> list[Path]:
    """Draw each figure as PNG and PDF. One that cannot be drawn leaves no older version behind."""
    drawn = []
    for settings in results.spec.figures:
        figure: TableFigure = build(settings, TableFigure, "figures")
        paths = _files(figure, out)
        remove_ours(*paths)
        try:
            with TemporaryDirectory() as scratch:
                for path in paths:
                    figure.draw(results, draft := Path(scratch) / path.name)
                    if draft.exists():
                        write_guarded(path, draft.read_bytes())
        except UserError as error:
            log.warning(f"The figure {figure.name} is left out: {error}")
        if all(path.exists() for path in paths):
            drawn.append(paths[0])
    return drawn


def _files(figure: TableFigure, out: Path) -> list[Path]:
    return [out / f"{figure.name}.{suffix}" for suffix in ("png", "pdf")]
