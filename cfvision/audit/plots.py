"""One metric against another, with a point for each method."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfvision.audit.display import AMOUNTS, RATES
from cfvision.audit.placement import label_points
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import atomic

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "eps")
MAX_PANELS = 60
MAX_METHODS = 100
HIGHER_IS_BETTER = ("accuracy", "auc", "average_precision", "disparate_impact", "coverage")
STYLE: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "font.size": 10, "pdf.fonttype": 42}
FRONT, OTHER, CONSTANT = "Pareto front", "Dominated", "Near-constant (not ranked)"
MARKS = {FRONT: ("o", "#0b62a4"), OTHER: ("s", "#666666"), CONSTANT: ("X", "#c8500a")}


def tradeoff_plot(table: pd.DataFrame, path: Path, x: str = "cd", y: str = "deo") -> None:
    """Plot `y` against `x`, a panel for each data set and backbone.

    Args:
        table: A row per `data`, `backbone` and `method`, with means as fractions. Optional columns are `<metric>_sd`
            for error bars, and `near_constant`, which keeps a row off the Pareto front.
        path: The file to write, in the format of its suffix.
        x: The metric across.
        y: The metric upward.
    """
    path = Path(path)
    if path.suffix.lower().lstrip(".") not in FORMATS:
        raise UserError(f"Cannot write a plot named {path.name}. End its name with one of {some(FORMATS, 10)}.")
    with rc_context(STYLE), atomic(path) as partial:
        tradeoff_figure(table, x, y).savefig(partial, dpi=150)


def tradeoff_figure(table: pd.DataFrame, x: str = "cd", y: str = "deo") -> Figure:
    """Build the figure that `tradeoff_plot` saves."""
    x, y, data, backbone, method = (
        choose(name, map(str, table.columns), "column") for name in (x, y, "data", "backbone", "method")
    )
    panels = list(table.groupby([data, backbone], sort=False, dropna=False))
    most = max((len(rows) for _, rows in panels), default=0)
    if not 0 < len(panels) <= MAX_PANELS or most > MAX_METHODS:
        raise UserError(
            f"A plot takes 1 to {MAX_PANELS} panels of up to {MAX_METHODS} methods; "
            f"this table has {len(panels):,} of up to {most:,}."
        )
    across = len(panels) if len(panels) <= 3 else math.ceil(math.sqrt(len(panels)))
    down, width = math.ceil(len(panels) / across), min(5.4 + 0.14 * most, 10)
    with rc_context(STYLE):
        figure = Figure(figsize=(across * width, down * width * 0.72 + 0.4), layout="constrained")
        FigureCanvasAgg(figure)
        drawn = []
        for position, (names, rows) in enumerate(panels, start=1):
            axes = figure.add_subplot(down, across, position)
            axes.set_title(" · ".join(str(name) for name in names if pd.notna(name) and name != ""), loc="left")
            drawn.append((axes, _draw_panel(axes, rows, rows[method], x, y)))
        kinds = {kind for _, points in drawn for kind in points["kind"]}
        _add_legend(figure, kinds, bars=any(_numbers(table, f"{name}_sd").any() for name in (x, y)))
        # Labels are placed in pixels, so the layout must be final first.
        figure.draw_without_rendering()
        figure.set_layout_engine("none")
        for axes, points in drawn:
            colours = [MARKS[kind][1] for kind in points["kind"]]
            label_points(axes, points[["x", "y"]].to_numpy(), list(points["label"]), colours, _front(points))
    return figure


def pareto_front(table: pd.DataFrame, x: str = "cd", y: str = "deo") -> np.ndarray:
    """Which rows no other row beats on one metric while matching on both. Near-constant rows do not compete."""
    costs = np.column_stack([_numbers(table, name) * (-1 if _higher_is_better(name) else 1) for name in (x, y)])
    competes = np.isfinite(costs).all(axis=1) & ~_near_constant(table)
    rivals = costs[competes, None]
    return np.asarray(competes & ~((rivals <= costs).all(axis=2) & (rivals < costs).any(axis=2)).any(axis=0))


def _draw_panel(axes: Axes, rows: pd.DataFrame, methods: pd.Series, x: str, y: str) -> pd.DataFrame:
    """Draw everything but the points' labels, and return the points."""
    points = pd.DataFrame({"label": [str(method) for method in methods]})
    points["kind"] = np.select([_near_constant(rows), pareto_front(rows, x, y)], [CONSTANT, FRONT], OTHER)
    for axis, name in (("x", x), ("y", y)):
        scale = 100 if _is_rate(name) else 1
        points[axis] = scale * _numbers(rows, name).to_numpy()
        points[f"{axis}_sd"] = scale * _numbers(rows, f"{name}_sd").fillna(0).to_numpy()
    defined = np.isfinite(points[["x", "y"]]).all(axis=1)
    omitted = "" if defined.all() else f"\nUndefined, so not shown: {some(points['label'][~defined], 3)}"
    points = points[defined]
    axes.plot(*_front(points).T, color=MARKS[FRONT][1], linewidth=1.2, linestyle="--", alpha=0.7)
    for kind, part in points.groupby("kind"):
        marker, colour = MARKS[str(kind)]
        axes.errorbar(part["x"], part["y"], part["y_sd"], part["x_sd"], fmt="none", ecolor=colour, lw=1, alpha=0.35)
        axes.scatter(part["x"], part["y"], s=50, marker=marker, color=colour, edgecolors="white", zorder=3)
    axes.set(xlabel=_axis_title(x) + omitted, ylabel=_axis_title(y))
    axes.margins(0.12)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    for ruler, name, column in ((axes.xaxis, x, "x"), (axes.yaxis, y, "y")):
        low, high = ruler.get_view_interval()
        if (points[column] >= 0).all():  # The margin makes room for labels; it should not suggest impossible values.
            low = max(low, 0)
        if name in RATES and name not in ("separation", "sufficiency"):
            high = min(high, 100)
        ruler.set_ticks([tick for tick in ruler.get_majorticklocs() if low <= tick <= high and len(points)])
    return points


def _front(points: pd.DataFrame) -> np.ndarray:
    return np.asarray(points.loc[points["kind"] == FRONT, ["x", "y"]].sort_values("x"))


def _add_legend(figure: Figure, kinds: set[str], bars: bool) -> None:
    handles = [
        Line2D([], [], marker=marker, color=colour, linestyle="--" if kind == FRONT else "", label=kind)
        for kind, (marker, colour) in MARKS.items()
        if kind in kinds
    ]
    if bars:
        handles.append(Line2D([], [], marker="+", markersize=12, color="#999999", linestyle="", label="±1 SD"))
    if handles:
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False, fontsize=8, columnspacing=1)


def _numbers(table: pd.DataFrame, name: str) -> pd.Series:
    return pd.to_numeric(table.get(name, pd.Series(np.nan, table.index)), errors="coerce").astype(float)


def _near_constant(table: pd.DataFrame) -> np.ndarray:
    """The flag, whether it is a boolean, its text from a CSV, or a mean over seeds."""
    words = table.get("near_constant", pd.Series("", table.index)).astype(str).str.lower()
    return np.asarray((words == "true") | (_numbers(table, "near_constant") > 0))


def _higher_is_better(name: str) -> bool:
    return name.endswith(HIGHER_IS_BETTER)


def _is_rate(name: str) -> bool:
    return name in RATES or _higher_is_better(name)


def _axis_title(name: str) -> str:
    title = (RATES | AMOUNTS).get(name, name) + (" (%)" if _is_rate(name) else "")
    return f"{title}, {'higher' if _higher_is_better(name) else 'lower'} is better"
