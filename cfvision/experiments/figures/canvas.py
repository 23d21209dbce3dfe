"""What a table's figures share: panels, the methods' looks and names, and saving."""

import math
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
from cfvision.audit.plots import GREY, STYLE, Style, captioned, method_styles, write_figure
from cfvision.experiments.results import Results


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
