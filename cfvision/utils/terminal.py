"""Progress and logs on standard error, results on standard output."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

log = logging.getLogger("cfvision")
SECONDS_BETWEEN_LINES = 20


def log_to_stderr() -> None:
    """Show the log, as a command does."""
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)


class _LoggedProgress(Progress):
    """Where no bar can show, as in a job's log, a line now and then gives the share done and the time left."""

    last_line = 0.0

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        super().advance(task_id, advance)
        task, now = self.tasks[self.task_ids.index(task_id)], self.get_time()
        if self.disable and task.remaining and now - max(self.last_line, task.start_time or 0) > SECONDS_BETWEEN_LINES:
            self.last_line = now
            left = f", about {duration(task.remaining / task.speed)} left" if task.speed else ""
            log.info(f"{task.description}: {task.completed:,.0f} of {task.total:,.0f}{left}")


def progress() -> Progress:
    """A progress bar with the time left, which clears when done. Without a terminal, it logs a line now and then."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    return _LoggedProgress(
        *columns, console=console, transient=True, disable=not console.is_terminal, speed_estimate_period=600
    )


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
