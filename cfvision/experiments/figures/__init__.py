"""The figures that a table lists under `figures`, and what they share: panels, the methods' looks, and saving."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cfvision.audit.flags import flag_notes, marked, setting_title
from cfvision.audit.plots import GREY, STYLE, Style, captioned, method_styles, tradeoff_figure, write_figure
from cfvision.experiments.results import SETTING, Results


class TableFigure(ABC):
    """A plot drawn from saved results."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The file's name, without its suffix."""

    @abstractmethod
    def draw(self, results: Results, path: Path) -> None:
        """Write the figure in the format of the path's suffix, or nothing if the results lack what it shows."""


class Tradeoff(TableFigure):
    """One metric against another for each method, with the Pareto front and each method's accuracy."""

    def __init__(self, x: str = "cd", y: str = "deo") -> None:
        self.x, self.y = x, y

    @property
    def name(self) -> str:
        return f"{self.x}-vs-{self.y}"

    def draw(self, results: Results, path: Path) -> None:
        table = results.with_intervals([self.x, self.y, "accuracy"])
        if self.x in table and self.y in table and len(shown := table.dropna(subset=[self.x, self.y])):
            # A panel's other rows go too, so that it names the methods that its front has not met.
            rows = table.merge(shown[SETTING].drop_duplicates())
            save(tradeoff_figure(rows, self.x, self.y, styles(results)), results, path)


@contextmanager
def panels(
    results: Results, path: Path, count: int, width: float, height: float, across: int = 3
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A figure of `count` panels of this size in inches, which is saved on leaving."""
    across = min(count, across)
    down = math.ceil(count / across)
    with rc_context(STYLE):
        figure = Figure(figsize=(across * width, down * height), layout="constrained")
        yield figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]
        save(figure, results, path)


def save(figure: Figure, results: Results, path: Path) -> None:
    """Write a figure with the table's flags and the notes on its data, since its file travels without the report."""
    write_figure(captioned(figure, [*flag_notes(results.table), *results.data_notes], results.warning), path)


def styles(results: Results) -> dict[str, Style]:
    """Each method's colour and marker, which are the same in every figure of a table."""
    return method_styles([*results.spec.methods, *results.cells["method"]])


def method_keys(results: Results, methods: Iterable[str]) -> list[Line2D]:
    """The legend's entries for these methods, with the marks of their flags."""
    looks, shown = styles(results), set(methods)
    rows = {str(method): records.to_dict("records") for method, records in results.table.groupby("method", sort=False)}
    return [
        Line2D([], [], label=marked(*records), **looks[method]) for method, records in rows.items() if method in shown
    ]


def draw_band(axes: Axes, curves: pd.DataFrame, look: Style) -> None:
    """The mean of a curve for each seed, in a band from the least to the most. The index is the horizontal axis."""
    axes.plot(curves.mean(axis=1), markersize=4, markevery=max(1, len(curves) // 10), **look)
    axes.fill_between(curves.index, curves.min(axis=1), curves.max(axis=1), color=look["color"], alpha=0.15, lw=0)


def band_key(results: Results) -> Patch | None:
    """The legend's entry for such bands, if there are any."""
    return Patch(color=GREY, alpha=0.2, label="range over seeds") if results.table["seeds"].max() > 1 else None


def panel_title(results: Results, data: str, backbone: str) -> str:
    """A data set and backbone, with the marks of their flags."""
    table = results.table
    return setting_title(table[(table["data"] == data) & (table["backbone"] == backbone)].to_dict("records"))
