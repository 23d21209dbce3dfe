"""The rates behind the gaps."""

import math
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cfvision.audit.flags import is_ranked, marked
from cfvision.audit.plots import STYLE, Style, point_style
from cfvision.audit.statistics.intervals import rate_bounds
from cfvision.errors import UserError
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import panel_title, save, styles
from cfvision.experiments.results import SETTING, Results

MOST_ACROSS = 6
MOST_INCHES = 60
LINE_INCHES, PANEL_INCHES, LETTER_INCHES = 0.17, 1.55, 0.065
AXIS = "Test accuracy (%), higher is better. Bars: 95% interval for the cell's size. Shaded: the gap between groups."


class GroupRates(TableFigure):
    """Each group's test accuracy in each class, in a panel for each method."""

    @property
    def name(self) -> str:
        return "group-rates"

    def draw(self, results: Results, path: Path) -> None:
        settings = [rows for _, rows in results.groups.groupby(SETTING, sort=False)]
        if not settings:
            return
        most = max(rows["method"].nunique() for rows in settings)
        across = math.ceil(most / math.ceil(most / MOST_ACROSS))
        lines = [_lines(rows) for rows in settings]
        downs = [math.ceil(rows["method"].nunique() / across) for rows in settings]
        heights = [0.35 + down * (0.65 + LINE_INCHES * len(texts)) for down, texts in zip(downs, lines, strict=True)]
        if sum(heights) > MOST_INCHES:
            raise UserError("it would have too many cells to read. groups.csv has the numbers.")
        margin = 0.3 + LETTER_INCHES * max(len(text) for texts in lines for text in texts.values())
        looks, width = styles(results), margin + PANEL_INCHES * max(across, 2.5)
        with rc_context(STYLE):
            figure = Figure(figsize=(width, sum(heights) + 0.4), layout="constrained")
            parts = figure.subfigures(len(settings), squeeze=False, height_ratios=heights)[:, 0]
            for part, rows, texts, down in zip(parts, settings, lines, downs, strict=True):
                part.suptitle(panel_title(results, *rows[SETTING].iloc[0]), x=0.01, ha="left", size=10, weight="bold")
                least = 100 * np.nanmin(_bounds(rows)[0])
                for number, (method, rates) in enumerate(rows.groupby("method", sort=False)):
                    axes = part.add_subplot(down, across, number + 1)
                    _panel(axes, rates, texts, looks[str(method)], named=number % across == 0)
                    axes.set_xlim(min(75, 25 * (least // 25)), 100)
            parts[-1].supxlabel(textwrap.fill(AXIS, round(14 * width)), size=9)
            save(figure, results, path)


def _lines(rates: pd.DataFrame) -> dict[tuple[str, str], str]:
    """Each line's text, by class and group. A class heads its groups, with an empty group."""
    lines = {}
    for target, cells in rates.groupby("target_name", sort=False):
        sizes = cells.groupby("group_name", sort=False)["n"].mean()
        lines[str(target), ""] = str(target)
        lines |= {(str(target), str(group)): f"{group} (n = {size:,.0f})" for group, size in sizes.items()}
    return lines


def _bounds(rates: pd.DataFrame) -> np.ndarray:
    """(2, cells): the interval of one model with each cell's mean accuracy, or NaN for an empty cell."""
    accuracy, sizes = rates["accuracy"].to_numpy(), rates["effective_n"].to_numpy()
    return np.where(np.isnan(accuracy), np.nan, rate_bounds(accuracy * sizes, sizes))


def _panel(axes: Axes, rates: pd.DataFrame, lines: dict[tuple[str, str], str], look: Style, named: bool) -> None:
    places = {key: place for place, key in enumerate(lines)}
    rates = rates.assign(place=[places[key] for key in zip(rates["target_name"], rates["group_name"], strict=True)])
    for _, cells in rates.groupby("target_name"):
        ends = cells["place"].min() - 0.5, cells["place"].max() + 0.5
        span = 100 * cells["accuracy"].min(), 100 * cells["accuracy"].max()
        axes.fill_betweenx(ends, *span, color=look["color"], alpha=0.13, linewidth=0)
    row = rates.to_dict("records")[0]
    axes.hlines(rates["place"], *100 * _bounds(rates), color=look["color"], linewidth=1)
    axes.plot(100 * rates["accuracy"], rates["place"], markersize=4.5, **point_style(look, is_ranked(row)))
    axes.set_title(textwrap.fill(marked(row), 20), size=9)
    names = list(lines.values()) if named else []
    axes.set_yticks(range(len(names)), names, size=8)
    for text, (_, group) in zip(axes.get_yticklabels(), lines, strict=False):
        text.set_fontweight("normal" if group else "bold")
    axes.set_ylim(len(lines) - 0.3, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4, steps=[1, 2.5, 5, 10], integer=True)
    axes.grid(visible=False, axis="y")
