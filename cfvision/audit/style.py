"""The look that all plots share: a colour and marker for each method, axes, legends and captions."""

import io
import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cfvision.audit.flags import is_ranked
from cfvision.audit.glossary import AMOUNTS, RATES, SUMS, direction, heading, scale
from cfvision.utils.files import atomic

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
CAPTION_POINTS, CAPTION_LETTERS_PER_INCH, LEGEND_LETTERS_PER_INCH = 7.5, 17, 14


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
    if name != "cd_excess" and (name in RATES | AMOUNTS or direction(name)):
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


def save(figure: Figure, path: Path) -> None:
    """Write a figure with its caption, in the format of the path's suffix."""
    with rc_context(STYLE), atomic(path) as partial:
        figure.savefig(partial, dpi=150, bbox_inches="tight")
