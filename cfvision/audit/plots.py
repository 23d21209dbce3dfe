"""The plot of one metric against another, and the look that all plots share: markers, axes, legends and captions."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from cfvision.audit.flags import flag_notes, is_ranked, marked, setting_title
from cfvision.audit.glossary import HIGHER_IS_BETTER, METRICS, SUMS, direction, heading, scale
from cfvision.errors import UserError, choose, some
from cfvision.utils.files import atomic

FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "eps")
MAX_PANELS = 60
MAX_METHODS = 100
MOST_LABELS = 12  # In a panel with more points, only those on the front are labelled.
Style = dict[str, Any]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "pdf.fonttype": 42,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "grid.color": "#eeeeee",
}
# Okabe and Ito's colours, then three of Tol's. With 11 markers, 110 methods each have a pair of their own.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#882255", "#999933", "#332288")
MARKERS = "os^DvPX<>p*"
GREY = "#555555"
FRONT: Style = {"color": GREY, "linewidth": 1, "linestyle": "--", "marker": "o", "ms": 12, "mfc": "none"}
CAPTION_POINTS, CAPTION_LETTERS_PER_INCH, LEGEND_LETTERS_PER_INCH = 7.5, 17, 14
DISTANCES = (8, 15, 24, 36, 50, 68, 90, 120)  # From a point to its label, in typographic points.
ANGLES = np.radians(np.arange(45, 405, 15))
MARKER_RADIUS, FONT_SIZE = 6, 8.5
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 0.4}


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
    figure = captioned(tradeoff_figure(table, x, y), notes)
    if path is not None:
        write_figure(figure, Path(path))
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
    styles = styles or method_styles(table["method"])
    strip = "accuracy" not in (x, y) and bool(table_column(table, "accuracy").notna().any())
    spread, per_panel = has_spread(table, (x, y)), 2 if strip else 1
    across = math.ceil(math.sqrt(len(panels) / per_panel))
    down, height = math.ceil(len(panels) / across), max(3.5, 1 + 0.18 * most)
    width = max(4.6, 1.1 * height)
    if strip:
        width += 2.3 + 0.07 * table["method"].astype(str).str.len().max()
    with rc_context(STYLE):
        figure = Plot(figsize=(across * width, down * height), layout="constrained")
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
        add_legend(figure, [*keys, bar_key(table, (x, y)), hollow_key(table)])
        fix_layout(figure)  # Labels are placed in pixels.
        for axes, points in drawn:
            _label_points(axes, points, styles)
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
        look, (left, *wide), (up, *tall) = styles[points["method"][index]], across[index], upward[index]
        axes.plot([*wide, np.nan, left, left], [up, up, np.nan, *tall], color=look["color"], linewidth=1, alpha=0.4)
        axes.plot(left, up, **point_style(look, is_ranked(records[index])))
    front = points[points["front"]].sort_values("x")
    axes.plot(front["x"], front["y"], clip_on=False, in_layout=False, **FRONT)
    axes.set_title(setting_title(records))
    axes.margins(0.12)
    finish_axis(axes, "x", x)
    finish_axis(axes, "y", y)
    if not defined.all():
        omitted = textwrap.fill(f"Undefined, so not shown: {some(points['label'][~defined], 3)}", 55)
        axes.set_xlabel(f"{axes.get_xlabel()}\n{omitted}")
    return points[defined]


def _draw_accuracy(axes: Axes, rows: pd.DataFrame, styles: dict[str, Style], spread: bool) -> None:
    """Each method's accuracy on a line of its own, which is also the key to its marker."""
    records = rows.to_dict("records")
    for place, (row, (value, *ends)) in enumerate(zip(records, spans(rows, "accuracy", spread), strict=True)):
        look = styles[str(row["method"])]
        axes.plot(ends, [place, place], color=look["color"], linewidth=1, alpha=0.6)
        axes.plot(value, place, **point_style(look, is_ranked(row)))
    axes.set_yticks(range(len(records)), [marked(row) for row in records])
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=4)
    axes.margins(x=0.15)
    finish_axis(axes, "x", "accuracy")
    axes.set(ylim=(len(records) - 0.5, -0.5), xlabel=axes.get_xlabel().replace(", ", ",\n"))


def _column(table: pd.DataFrame, name: str) -> str:
    return choose(name, map(str, table.columns), "column")


class Plot(Figure):
    """A figure that a notebook shows, though pyplot has never been imported."""

    def _repr_png_(self) -> bytes:
        with rc_context(STYLE), io.BytesIO() as file:
            self.savefig(file, format="png", bbox_inches="tight")
            return file.getvalue()


def method_styles(methods: Iterable[object]) -> dict[str, Style]:
    """A colour and a marker for each method, by its place in the list."""
    looks = zip(dict.fromkeys(map(str, methods)), cycle(COLOURS), cycle(MARKERS))
    return {method: {"color": colour, "marker": marker} for method, colour, marker in looks}


def point_style(style: Style, ranked: bool) -> Style:
    """A method's marker alone. It is hollow for a row that is not ranked, and whole even on an axis."""
    hollow = {} if ranked else {"markerfacecolor": "white"}
    return style | hollow | {"linestyle": "", "clip_on": False, "in_layout": False, "zorder": 3}


def table_column(table: pd.DataFrame, name: str) -> pd.Series:
    """A column as floats, with NaN for an empty cell or an absent column."""
    return pd.to_numeric(table.get(name, pd.Series(np.nan, table.index)), errors="coerce").astype(float)


def has_spread(table: pd.DataFrame, names: Iterable[str]) -> bool:
    """Whether error bars show deviations over seeds. Otherwise they show intervals."""
    return any(table_column(table, f"{name}_sd").notna().any() for name in names)


def spans(rows: pd.DataFrame, name: str, spread: bool) -> np.ndarray:
    """(rows, 3): each value as it is shown, and the ends of its bar."""
    value, deviation, low, high = (table_column(rows, name + end) for end in ("", "_sd", "_low", "_high"))
    return scale(name) * np.column_stack(
        [value, value - deviation, value + deviation] if spread else [value, low, high]
    )


def bar_key(table: pd.DataFrame, names: Sequence[str]) -> Line2D | None:
    """The legend's entry for error bars, if there are any."""
    spread = has_spread(table, names)
    if not spread and all(table_column(table, f"{name}_low").isna().all() for name in names):
        return None
    label = "±1 SD over seeds" if spread else "95% interval"
    return Line2D([], [], marker="+", markersize=12, color=GREY, linestyle="", label=label)


def hollow_key(table: pd.DataFrame) -> Line2D | None:
    """The legend's entry for rows that are not ranked, if there are any."""
    if all(map(is_ranked, table.to_dict("records"))):
        return None
    return Line2D([], [], color=GREY, marker="o", markerfacecolor="white", linestyle="", label="not ranked")


def finish_axis(axes: Axes, axis: str, name: str) -> None:
    """Title the axis `x` or `y` with a figure and its direction, and end it where that figure's values must."""
    low, high = getattr(axes, f"get_{axis}lim")()
    if name != "cd_excess" and (name in METRICS or direction(name)):
        low = max(low, 0)
    if scale(name) == 100 and name not in SUMS:
        high = min(high, 100)
    better = f", {direction(name)} is better" if direction(name) else ""
    axes.set(**{f"{axis}lim": (low, high), f"{axis}label": textwrap.fill(heading(name) + better, 48)})


def add_legend(figure: Figure, keys: Iterable[Artist | None]) -> None:
    """A legend in as many columns as fit, below the panels. The figure grows by its height."""
    if handles := [key for key in keys if key]:
        letters = 6 + max(len(str(handle.get_label())) for handle in handles)
        columns = max(1, int(figure.get_figwidth() * LEGEND_LETTERS_PER_INCH / letters))
        figure.set_figheight(figure.get_figheight() + 0.15 + 0.19 * math.ceil(len(handles) / columns))
        figure.legend(handles=handles, loc="outside lower center", ncols=columns, frameon=False, columnspacing=1.2)


def fix_layout(figure: Figure) -> None:
    """Lay the figure out for the last time."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)


def captioned(figure: Figure, notes: Iterable[str], warning: str = "") -> Figure:
    """Put a figure below any warning and above its notes, since it travels alone."""
    letters = round(CAPTION_LETTERS_PER_INCH * figure.get_figwidth())
    caption = "\n".join(textwrap.fill(note, letters) for note in notes)
    with rc_context(STYLE):
        fix_layout(figure)
        for legend in figure.legends:  # Or it would follow the page's edge down into the caption.
            legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
        figure.text(0.01, -0.08 / figure.get_figheight(), caption, va="top", fontsize=CAPTION_POINTS, color="#333333")
        figure.text(0.01, 1, warning, va="bottom", weight="bold", color="#a33000")
    return figure


def write_figure(figure: Figure, path: Path) -> None:
    """Write a figure with its caption, in the format of the path's suffix."""
    with rc_context(STYLE), atomic(path) as partial:
        figure.savefig(partial, dpi=150, bbox_inches="tight")


def _label_points(axes: Axes, points: pd.DataFrame, styles: dict[str, Style]) -> None:
    """Give each label the nearest free position, with a line to a distant one. The axes' limits must be final."""
    unit = axes.figure.dpi / 72
    centres = axes.transData.transform(points[["x", "y"]].to_numpy())
    taken = [Bbox([centre, centre]).padded(MARKER_RADIUS * unit) for centre in centres]
    for point, centre in zip(points.to_dict("records"), centres, strict=True):
        if len(points) > MOST_LABELS and not point["front"]:
            continue
        look = {"color": styles[point["method"]]["color"], "fontsize": FONT_SIZE, "ha": "center", "va": "center"}
        text = axes.text(0, 0, point["label"], bbox=LABEL_BOX, zorder=4, **look)
        half, places = np.array(text.get_window_extent().size) / 2 + unit, []
        for distance, angle in product(DISTANCES, ANGLES):
            way = np.array([np.cos(angle), np.sin(angle)])
            anchor = centre + way * distance * unit
            middle = anchor + half * np.clip(2 * way, -1, 1)
            box = Bbox([middle - half, middle + half])
            outside = not (axes.bbox.contains(*box.min) and axes.bbox.contains(*box.max))
            places.append((box.count_overlaps(taken) + 2 * outside, distance, box, middle, anchor))
        _, distance, box, middle, anchor = min(places, key=lambda place: place[:2])
        taken.append(box)
        middle, *ends = axes.transData.inverted().transform([middle, anchor, centre])
        text.set_position(middle)
        if distance > DISTANCES[0]:
            axes.plot(*np.transpose(ends), color="#222222", linewidth=0.6, linestyle=":", scalex=False, scaley=False)
