"""One metric against another, with a point for each method."""

import math
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfvision.audit import style
from cfvision.audit.flags import flag_notes, is_ranked, marked, setting_title
from cfvision.audit.glossary import HIGHER_IS_BETTER
from cfvision.audit.placement import label_points
from cfvision.audit.style import Style, spans, table_column
from cfvision.errors import UserError, choose, some

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "eps")
MAX_PANELS = 60
MAX_METHODS = 100
MOST_LABELS = 12  # In a panel with more points, only those on the front are labelled.
FRONT: Style = {"color": style.GREY, "linewidth": 1, "linestyle": "--", "marker": "o", "ms": 12, "mfc": "none"}


def tradeoff_plot(table: pd.DataFrame, path: Path | str | None = None, x: str = "cd", y: str = "deo") -> Figure:
    """Plot `y` against `x`, a panel for each data set and backbone, above the table's flags and notes.

    Args:
        table: A row per `data`, `backbone` and `method`, with means as fractions. Optional columns are `accuracy`,
            `<metric>_sd` or else `<metric>_low` and `<metric>_high` for error bars, `notes`, and the flags of a
            report's `table.csv`, of which `near_constant` and `worse_than_chance` keep a row off the Pareto front.
        path: A file to write, in the format of its suffix.
        x: The metric across.
        y: The metric upward.

    Returns:
        The figure, which a notebook shows.
    """
    if path is not None and Path(path).suffix.lower().lstrip(".") not in FORMATS:
        raise UserError(f"Cannot write a plot named {Path(path).name}. End its name with one of {some(FORMATS, 10)}.")
    table = table.rename(columns={_column(table, name): name for name in ("data", "backbone", "method")})
    about = table.reindex(columns=["data", "notes"]).dropna().drop_duplicates().to_numpy()
    notes = [*flag_notes(table), *(f"{data}: {text}." for data, text in about if text)]
    figure = style.captioned(tradeoff_figure(table, x, y), notes)
    if path is not None:
        style.save(figure, Path(path))
    return figure


def tradeoff_figure(
    table: pd.DataFrame, x: str = "cd", y: str = "deo", styles: dict[str, Style] | None = None
) -> Figure:
    """Build the figure that `tradeoff_plot` saves. Unless it is an axis, accuracy has a strip beside each panel."""
    x, y = _column(table, x), _column(table, y)
    panels = [rows for _, rows in table.groupby(["data", "backbone"], sort=False, dropna=False)]
    most = max(map(len, panels), default=0)
    if not 0 < len(panels) <= MAX_PANELS or most > MAX_METHODS:
        raise UserError(
            f"A plot takes 1 to {MAX_PANELS} panels of up to {MAX_METHODS} methods; "
            f"this table has {len(panels):,} of up to {most:,}."
        )
    styles = styles or style.method_styles(table["method"])
    strip = "accuracy" not in (x, y) and bool(table_column(table, "accuracy").notna().any())
    spread, per_panel = style.has_spread(table, (x, y)), 2 if strip else 1
    across = math.ceil(math.sqrt(len(panels) / per_panel))
    down, height = math.ceil(len(panels) / across), max(3.5, 1 + 0.18 * most)
    width = max(4.6, 1.1 * height)
    if strip:
        width += 2.3 + 0.07 * table["method"].astype(str).str.len().max()
    with rc_context(style.STYLE):
        figure = style.Plot(figsize=(across * width, down * height), layout="constrained")
        FigureCanvasAgg(figure)
        grid = figure.add_gridspec(down, across * per_panel, width_ratios=[2.3, 1] * across if strip else None)
        drawn = []
        for number, rows in enumerate(panels):
            axes = figure.add_subplot(grid[number * per_panel])
            drawn.append((axes, _draw_panel(axes, rows, x, y, styles, spread)))
            if strip:
                _draw_accuracy(figure.add_subplot(grid[2 * number + 1]), rows, styles, spread)
        keys = [Line2D([], [], label="Pareto front", **FRONT)]
        if most > MOST_LABELS and not strip:
            for method, rows in table.groupby("method", sort=False):
                keys.append(Line2D([], [], linestyle="", label=marked(*rows.to_dict("records")), **styles[str(method)]))
        style.add_legend(figure, [*keys, style.bar_key(table, (x, y)), style.hollow_key(table)])
        style.fix_layout(figure)  # Labels are placed in pixels.
        for axes, points in drawn:
            named = points["front"] | (len(points) <= MOST_LABELS)
            labels, colours = points["label"].where(named, ""), [styles[own]["color"] for own in points["method"]]
            label_points(axes, points[["x", "y"]].to_numpy(), list(labels), colours, _front(points))
    return figure


def pareto_front(table: pd.DataFrame, x: str = "cd", y: str = "deo") -> np.ndarray:
    """Which rows no other row beats on one metric while matching on both. Rows that are not ranked do not compete."""
    costs = np.column_stack(
        [table_column(table, name) * (-1 if name.endswith(HIGHER_IS_BETTER) else 1) for name in (x, y)]
    )
    competes = np.isfinite(costs).all(axis=1) & np.array([is_ranked(row) for row in table.to_dict("records")], bool)
    rivals = costs[competes, None]
    return np.asarray(competes & ~((rivals <= costs).all(axis=2) & (rivals < costs).any(axis=2)).any(axis=0))


def _draw_panel(axes: Axes, rows: pd.DataFrame, x: str, y: str, styles: dict[str, Style], spread: bool) -> pd.DataFrame:
    """Draw everything but the points' labels, and return the points."""
    records, across, upward = rows.to_dict("records"), spans(rows, x, spread), spans(rows, y, spread)
    points = pd.DataFrame({"method": [str(row["method"]) for row in records], "x": across[:, 0], "y": upward[:, 0]})
    points = points.assign(label=[marked(row) for row in records], front=pareto_front(rows, x, y))
    defined = np.isfinite(points[["x", "y"]]).all(axis=1)
    for index in np.flatnonzero(defined):
        own, (left, *wide), (up, *tall) = styles[points["method"][index]], across[index], upward[index]
        axes.plot([*wide, np.nan, left, left], [up, up, np.nan, *tall], color=own["color"], linewidth=1, alpha=0.4)
        axes.plot(left, up, **style.point_style(own, is_ranked(records[index])))
    axes.plot(*_front(points).T, clip_on=False, in_layout=False, **FRONT)
    axes.set_title(setting_title(records))
    axes.margins(0.12)
    style.finish_axis(axes, "x", x)
    style.finish_axis(axes, "y", y)
    if not defined.all():
        omitted = textwrap.fill(f"Undefined, so not shown: {some(points['label'][~defined], 3)}", 55)
        axes.set_xlabel(f"{axes.get_xlabel()}\n{omitted}")
    return points[defined]


def _draw_accuracy(axes: Axes, rows: pd.DataFrame, styles: dict[str, Style], spread: bool) -> None:
    """Each method's accuracy on a line of its own, which is also the key to its marker."""
    records = rows.to_dict("records")
    for place, (row, (value, *ends)) in enumerate(zip(records, spans(rows, "accuracy", spread), strict=True)):
        own = styles[str(row["method"])]
        axes.plot(ends, [place, place], color=own["color"], linewidth=1, alpha=0.6)
        axes.plot(value, place, **style.point_style(own, is_ranked(row)))
    axes.set_yticks(range(len(records)), [marked(row) for row in records])
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.margins(x=0.15)
    style.finish_axis(axes, "x", "accuracy")
    axes.set(ylim=(len(records) - 0.5, -0.5), xlabel=axes.get_xlabel().replace(", ", ",\n"))


def _front(points: pd.DataFrame) -> np.ndarray:
    return np.asarray(points.loc[points["front"], ["x", "y"]].sort_values("x"))


def _column(table: pd.DataFrame, name: str) -> str:
    return choose(name, map(str, table.columns), "column")
