"""Metrics against one setting."""

from itertools import cycle
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from cfvision.audit.flags import is_ranked
from cfvision.audit.glossary import scale
from cfvision.audit.plots import (
    GREY,
    Style,
    add_legend,
    bar_key,
    finish_axis,
    has_spread,
    hollow_key,
    point_style,
    spans,
)
from cfvision.config.presets import flatten
from cfvision.errors import UserError, some
from cfvision.experiments.figures import TableFigure
from cfvision.experiments.figures.canvas import method_keys, panels, styles
from cfvision.experiments.results import Results

PUBLISHED: Style = {"linestyle": ":", "marker": "x"}
DASHES: tuple[Any, ...] = ("-", "--", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (10, 3)))


class Sweep(TableFigure):
    """A line for each method across the table's data labels, each of which sets one numeric setting.

    Args:
        setting: That setting, such as `data.alpha`.
        metrics: One for each panel.
        label: The title of the horizontal axis.
    """

    def __init__(self, setting: str, metrics: tuple[str, ...] = ("cd", "deo"), label: str = "") -> None:
        self.setting, self.metrics, self.label = setting, metrics, label or setting

    @property
    def name(self) -> str:
        return f"{self.setting.rpartition('.')[2]}-sweep"

    def draw(self, results: Results, path: Path) -> None:
        table = results.with_intervals(self.metrics)
        if not (metrics := [name for name in self.metrics if name in table and table[name].notna().any()]):
            return
        places = {label: flatten(settings).get(self.setting) for label, settings in results.spec.data.items()}
        if unset := [label for label, place in places.items() if not isinstance(place, int | float)]:
            raise UserError(f"These data labels do not set {self.setting} to a number: {some(unset)}.")
        table = table.assign(x=table["data"].map(places)).sort_values("x", kind="stable")
        looks, dashes = styles(results), dict(zip(table["backbone"].unique(), cycle(DASHES)))
        with panels(results, path, len(metrics), 3.8, 3.2) as (figure, all_axes):
            for axes, metric in zip(all_axes, metrics, strict=True):
                for (backbone, method), rows in table.groupby(["backbone", "method"], sort=False):
                    _line(axes, rows, metric, looks[method], dashes[backbone], has_spread(table, metrics))
                axes.set(xlabel=self.label, xticks=table["x"].unique())
                finish_axis(axes, "y", metric)
            keys = [*method_keys(results, table["method"]), bar_key(table, metrics)]
            if len(dashes) > 1:
                keys += [Line2D([], [], color=GREY, linestyle=dash, label=name) for name, dash in dashes.items()]
            if any(f"published_{metric}" in table for metric in metrics):
                keys.append(Line2D([], [], color=GREY, label="published", **PUBLISHED))
            add_legend(figure, [*keys, hollow_key(table)])


def _line(axes: Axes, rows: pd.DataFrame, metric: str, look: Style, dash: object, spread: bool) -> None:
    mean, low, high = spans(rows, metric, spread).T
    axes.plot(rows["x"], mean, color=look["color"], linestyle=dash)
    axes.vlines(rows["x"], low, high, color=look["color"], linewidth=1, alpha=0.5)
    for row, value in zip(rows.to_dict("records"), mean, strict=True):
        axes.plot(row["x"], value, **point_style(look, is_ranked(row)))
    if f"published_{metric}" in rows:
        axes.plot(rows["x"], scale(metric) * rows[f"published_{metric}"], color=look["color"], **PUBLISHED)
