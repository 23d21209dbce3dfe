"""Progress and logs on standard error, results on standard output."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

log = logging.getLogger("cfvision")


def log_to_stderr() -> None:
    """Show the log, as a command does."""
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)


def progress() -> Progress:
    """A progress bar with the time left. It shows on a terminal only, and clears when done."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def duration(seconds: float) -> str:
    """A time in its most telling unit."""
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{max(math.ceil(seconds), 2)} seconds"


def say(bar: Progress, message: str) -> None:
    """Print a line above the bar or, where no bar shows, in the log."""
    if bar.disable:
        log.info(message)
    else:
        bar.console.print(message, markup=False, highlight=False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "", labels: int = 1) -> None:
    """Print a table whose first `labels` columns align left. Cells stay text, and none is cut short."""
    table = Table(box=None, pad_edge=False)
    for position, name in enumerate(header):
        table.add_column(Text(name), justify="left" if position < labels else "right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    console = Console(width=1000)
    if title:
        console.print(Text(title, style="bold"))
    console.print(table)


def print_json(content: Any) -> None:
    """Print strict JSON, and nothing else."""
    print(json.dumps(content, indent=2, allow_nan=False))


@contextmanager
def without_bars(*libraries: ModuleType) -> Iterator[None]:
    """Hide these libraries' bars for loading and saving, which would litter a job's log."""
    with ExitStack() as restore:
        for switches in (library.utils.logging for library in libraries):
            if switches.is_progress_bar_enabled():
                switches.disable_progress_bar()
                restore.callback(switches.enable_progress_bar)
        yield
